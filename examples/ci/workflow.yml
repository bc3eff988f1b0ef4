# For GitHub Actions: copy it to .github/workflows/, and name Egress's repository and a commit of it.
name: build
on: push
permissions: {contents: read}
jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build
        uses: OWNER/egress@COMMIT
        with:
          run: sh build.sh
          policy: egress.yaml
          apply: true
          apply-only: dist
          signing-key: ${{ secrets.EGRESS_SIGNING_KEY }}  # optional
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}

# Read GitHub: clone, fetch, download and query the REST API.
# Not run against the real service.
allow:
  - {host: github.com, methods: [GET, HEAD]}  # pages, lists of refs, links to downloads
  - {host: github.com, methods: [POST], paths: [/*/*/git-upload-pack]}  # a fetch is a POST
  - host: github.com  # asking where Git LFS objects are is a POST
    methods: [POST]
    paths: [/*/*.git/info/lfs/objects/batch]
  - {host: github-cloud.githubusercontent.com, methods: [GET, HEAD]}  # Git LFS objects
  - {host: api.github.com, methods: [GET, HEAD]}  # REST; GraphQL can write, so it is left out
  - {host: codeload.github.com, methods: [GET, HEAD]}  # source archives
  - {host: raw.githubusercontent.com, methods: [GET, HEAD]}  # single files
  - {host: media.githubusercontent.com, methods: [GET, HEAD]}  # those of them that are in LFS
  - {host: release-assets.githubusercontent.com, methods: [GET, HEAD]}  # release files
  - {host: objects.githubusercontent.com, methods: [GET, HEAD]}  # release files, by older links

credentials:
  GITHUB_TOKEN:  # the name in GitHub Actions
    hosts: &hosts [github.com, api.github.com, codeload.github.com, raw.githubusercontent.com]
  GH_TOKEN:  # the name that gh reads first
    hosts: *hosts

name: Egress sandbox
description: >-
  Run a step in a container whose only way out is an allowlist, write the job's summary, and keep
  the signed log. docs/github-action.md is the manual.
branding: {icon: shield, color: blue}

inputs:
  run:
    description: The script to run in the sandbox.
    required: true
  shell:
    description: The image's shell and its flags. It is given `-e -c SCRIPT`.
    default: sh
  policy:
    description: Policy files, one a line. With no policy and no `allow`, the step is offline.
    default: ""
  ceiling:
    description: Ceilings, one a line. The runner's own and EGRESS_CEILING apply too.
    default: ""
  allow:
    description: Hosts, URLs or presets to allow, one a line.
    default: ""
  credentials:
    description: Presets' credentials to turn on, one a line. Their values are the step's `env`.
    default: ""
  image:
    description: The image. By default the policy's, or Egress's own.
    default: ""
  user:
    description: Who to run as. `root` lets apt install.
    default: ""
  workspace:
    description: The folder that the script gets a copy of. By default the policy's, or the checkout.
    default: ""
  env:
    description: Variables for the script, one a line. NAME=value, or NAME for the job's value.
    default: ""
  uplink:
    description: The Docker network of the gateway's outer side.
    default: ""
  fail-on:
    description: Fail the step after any refusal or leak (`deny`), after a leak (`leak`), or `none`.
    default: deny
  apply:
    description: Whether to take the script's changes into the workspace, if the step succeeds.
    default: "false"
  apply-only:
    description: With `apply`, take only these paths. One glob a line.
    default: ""
  upload:
    description: Whether to keep the evidence as an artifact.
    default: "true"
  artifact-name:
    description: The artifact's name. By default `egress-` and the run's id.
    default: ""
  signing-key:
    description: An Ed25519 private key in PEM form, from a secret. By default the runner's own.
    default: ""

outputs:
  status:
    description: The script's exit status, or 123 (the policy), 124 (time-out) or 125 (Egress).
    value: ${{ steps.run.outputs.status }}
  run-id:
    description: The run's id. It is empty if no run began.
    value: ${{ steps.evidence.outputs.run-id }}
  evidence:
    description: The folder that holds the evidence, until the job ends.
    value: ${{ steps.evidence.outputs.evidence }}
  artifact-name:
    description: The name of the evidence's artifact.
    value: ${{ steps.evidence.outputs.artifact-name }}
  egress:
    description: The path of the `egress` command, for the job's later steps.
    value: ${{ steps.install.outputs.egress }}

# No expression may stand in a `run`, where its value would be read as shell text.
runs:
  using: composite
  steps:
    - id: install
      name: Install Egress
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"

    - id: run
      name: Run in the sandbox
      shell: bash
      run: exec "$EGRESS_TOOLS/venv/bin/python" -I "$EGRESS_TOOLS/source/action/step.py" run
      env:
        EGRESS_TOOLS: ${{ steps.install.outputs.tools }}
        EGRESS_SCRATCH: ${{ steps.install.outputs.scratch }}
        EGRESS_INPUT_RUN: ${{ inputs.run }}
        EGRESS_INPUT_SHELL: ${{ inputs.shell }}
        EGRESS_INPUT_POLICY: ${{ inputs.policy }}
        EGRESS_INPUT_CEILING: ${{ inputs.ceiling }}
        EGRESS_INPUT_ALLOW: ${{ inputs.allow }}
        EGRESS_INPUT_CREDENTIALS: ${{ inputs.credentials }}
        EGRESS_INPUT_IMAGE: ${{ inputs.image }}
        EGRESS_INPUT_USER: ${{ inputs.user }}
        EGRESS_INPUT_WORKSPACE: ${{ inputs.workspace }}
        EGRESS_INPUT_ENV: ${{ inputs.env }}
        EGRESS_INPUT_UPLINK: ${{ inputs.uplink }}
        EGRESS_INPUT_FAIL_ON: ${{ inputs.fail-on }}
        EGRESS_INPUT_APPLY: ${{ inputs.apply }}
        EGRESS_INPUT_APPLY_ONLY: ${{ inputs.apply-only }}
        EGRESS_INPUT_UPLOAD: ${{ inputs.upload }}
        EGRESS_INPUT_ARTIFACT_NAME: ${{ inputs.artifact-name }}
        EGRESS_INPUT_SIGNING_KEY: ${{ inputs.signing-key }}

    - id: evidence
      name: Write the summary and gather the evidence
      if: always() && steps.install.outputs.scratch != ''
      shell: bash
      run: exec "$EGRESS_TOOLS/venv/bin/python" -I "$EGRESS_TOOLS/source/action/step.py" evidence
      env:
        EGRESS_TOOLS: ${{ steps.install.outputs.tools }}
        EGRESS_SCRATCH: ${{ steps.install.outputs.scratch }}
        EGRESS_INPUT_ARTIFACT_NAME: ${{ inputs.artifact-name }}
        EGRESS_STATUS: ${{ steps.run.outputs.status }}

    - name: Keep the evidence
      if: always() && steps.evidence.outputs.evidence != '' && inputs.upload == 'true'
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.evidence.outputs.artifact-name }}
        path: ${{ steps.evidence.outputs.evidence }}
        if-no-files-found: error

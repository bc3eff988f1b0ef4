# mini-swe-agent, with a model of Anthropic's: egress agent ./mini-swe-agent.yaml
name: mini
command: [mini]

install:
  registries: [pypi]
  steps:
    - python3 -m pip install --no-cache-dir --upgrade uv
    - echo datasets > /tmp/unneeded  # it is large, and only for benchmarks
    - uv tool install --no-cache --upgrade --excludes /tmp/unneeded mini-swe-agent

keys: [ANTHROPIC_API_KEY]

policy:
  include: [anthropic]
  sandbox:
    env:
      MSWEA_CONFIGURED: "true"  # or it asks for a model and a key
      MSWEA_MODEL_NAME: anthropic/claude-sonnet-4-5
      MSWEA_COST_TRACKING: ignore_errors  # or it stops when it cannot work out a price
      LITELLM_LOCAL_MODEL_COST_MAP: "true"  # these two lists would be downloaded, and refused
      LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "true"

settings:
  folder: ~/.config/mini-swe-agent
  variable: MSWEA_GLOBAL_CONFIG_DIR
  bring: [mini.yaml]  # its .env holds keys, and stays behind

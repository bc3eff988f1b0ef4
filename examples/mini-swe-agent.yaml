# mini-swe-agent, with a model of Anthropic's: egress agent ./mini-swe-agent.yaml
name: mini
command: [mini]

install:
  registries: [pypi]
  steps:
    - python3 -m pip install --no-cache-dir --upgrade uv
    - uv tool install --no-cache --compile-bytecode --upgrade mini-swe-agent

keys: [ANTHROPIC_API_KEY]

policy:
  include: [anthropic]
  sandbox:
    env:
      MSWEA_CONFIGURED: "true"  # or it asks for a model and a key
      MSWEA_MODEL_NAME: anthropic/claude-sonnet-4-5
      LITELLM_LOCAL_MODEL_COST_MAP: "true"  # or it tries to download a list of prices

settings:
  folder: ~/.config/mini-swe-agent
  variable: MSWEA_GLOBAL_CONFIG_DIR
  bring: [mini.yaml]  # its .env holds keys, and stays behind

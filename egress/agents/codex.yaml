# The Codex CLI, from OpenAI's own package for Python.
name: codex
# Its own sandbox needs namespaces. A flag, since the project's config.toml outranks the user's.
command: [codex, -c, sandbox_mode=danger-full-access]

install:
  registries: [pypi, apt]
  steps:
    - python3 -m pip --version || { apt-get update -qq && apt-get install -qq --no-install-recommends python3-pip; }
    - python3 -m pip install --no-cache-dir --no-deps --upgrade --target /opt/codex openai-codex-cli-bin
    - ln -sf /opt/codex/codex_cli_bin/bin/codex /usr/local/bin/codex && codex --version

keys: [OPENAI_API_KEY, CODEX_API_KEY]
base_url: OPENAI_BASE_URL

policy:
  include: [codex]
  allow:
    # Its interface reads these announcements at each start, and no setting turns that off.
    - host: raw.githubusercontent.com
      methods: [GET]
      paths: [/openai/codex/main/announcement_tip.toml]
      max_upload: 1KB  # a query or a header could carry data; its own request is about 110 bytes

settings:
  - folder: ~/.codex
    variable: CODEX_HOME
    bring: [config.toml, AGENTS.md, AGENTS.override.md, skills, prompts, rules]
    drop:
      config.toml:
        # Other projects, and other ways to log in.
        - projects
        - "*model_provider*"
        - "*_base_url"
        - "*_credentials_store"
        - forced_*
        # Its own sandbox needs namespaces.
        - "*sandbox_mode"
        - "*sandbox_workspace_write"
        - "*default_permissions"
        - permissions
        # Files and services that are not there.
        - "*_file"
        - "*model_catalog_json"
        - notify
        - otel
        - plugins
        - marketplaces
    set:
      config.toml: |
        sandbox_mode = "danger-full-access"
        projects."/workspace".trust_level = "trusted"
        # These would only be refused.
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        # A server in the background would end with the sandbox.
        features.daemon_auto_start = false
  - folder: ~/.agents
    bring: [skills]

before:
  # Its interface reads no variable, so it logs in, with the dummy.
  - said=$(echo "${OPENAI_API_KEY:-$CODEX_API_KEY}" | codex login --with-api-key 2>&1) || { echo "$said" >&2; false; }

resume:
  command: [codex, -c, sandbox_mode=danger-full-access, resume, --last]
  when: ls ~/.codex/sessions/*/*/*/*.jsonl
  unless: [
    -h, --help, -V, --version, resume, fork, exec, e, review, agents, login, logout, mcp, plugin,
    app-server, completion, update, doctor, sandbox, debug, apply, queue, archive, delete, unarchive,
    cloud, features, help,
  ]

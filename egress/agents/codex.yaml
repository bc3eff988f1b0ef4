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

# With no key. Run against a stand-in, not against the real service.
sign_in:
  policy:
    allow:
      - host: auth.openai.com  # the sign-in
        methods: [POST]
        paths:
          - /api/accounts/deviceauth/usercode  # gives the code that you enter in a browser
          - /api/accounts/deviceauth/token  # says when you have
          - /oauth/token  # gives tokens, and renews them
          - /oauth/revoke  # signs out
      - host: chatgpt.com  # the Responses API of a subscription, also over a WebSocket
        methods: [GET, POST]
        paths: [/backend-api/codex/responses]
        api: openai  # so the provider reaches nothing that the policy does not allow
        leaks: {action: redact}  # a chat resends its history, so one block would break every later turn
      - host: chatgpt.com  # what it reads at each start
        methods: [GET]
        paths:
          - /backend-api/wham/accounts/check  # where the account is served; it exits if this fails
          - /backend-api/wham/config/bundle  # an organisation's managed settings
          - /backend-api/wham/settings/user  # the account's own
          - /backend-api/wham/security-setup  # whether the account is to be secured further
          - /backend-api/wham/usage  # how much of the plan is left
          - /backend-api/wham/rate-limit-reset-credits  # and what could add to that
    credentials:
      CODEX_SIGN_IN:
        kind: minted
        by: ["https://auth.openai.com/oauth/token", "https://auth.openai.com/oauth/revoke"]
        hosts: [chatgpt.com, api.openai.com]  # the second, or it would take anybody's API key
  command: [codex, login, --device-auth]
  when: "! codex login status"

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
        features.apps = false
        # A server in the background would end with the sandbox.
        features.daemon_auto_start = false
  - folder: ~/.agents
    bring: [skills]

before:
  # Its interface reads no variable, so it logs in, with the dummy. That would overwrite a
  # sign-in, which is put aside for the next start that has no key.
  - |
    key=${OPENAI_API_KEY:-$CODEX_API_KEY} login=~/.codex/auth.json
    if grep -qs '"refresh_token"' "$login"; then
      [ -z "$key" ] || mv "$login" "$login.sign-in"
    elif [ -z "$key" ]; then
      rm -f "$login"
      [ ! -e "$login.sign-in" ] || mv "$login.sign-in" "$login"
    fi
    [ -z "$key" ] || said=$(echo "$key" | codex login --with-api-key 2>&1) || { echo "$said" >&2; false; }

resume:
  command: [codex, -c, sandbox_mode=danger-full-access, resume, --last]
  when: ls ~/.codex/sessions/*/*/*/*.jsonl
  unless: [
    -h, --help, -V, --version, resume, fork, exec, e, review, agents, login, logout, mcp, plugin,
    app-server, completion, update, doctor, sandbox, debug, apply, queue, archive, delete, unarchive,
    cloud, features, help,
  ]

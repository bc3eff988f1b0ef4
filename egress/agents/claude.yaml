# Claude Code, from Anthropic's own package for Python, which bundles the program.
name: claude
command: [claude]

install:
  registries: [pypi, apt]
  steps:
    - python3 -m pip --version || { apt-get update -qq && apt-get install -qq --no-install-recommends python3-pip; }
    - python3 -m pip install --no-cache-dir --no-deps --upgrade --target /opt/claude claude-agent-sdk
    - ln -sf /opt/claude/claude_agent_sdk/_bundled/claude /usr/local/bin/claude && claude --version

keys: [ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN]
base_url: ANTHROPIC_BASE_URL

policy:
  include: [claude-code]
  sandbox:
    env:
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"  # it would only be refused
      IS_SANDBOX: "1"  # or root may not skip its permission prompts

# With no key. Run against a stand-in, not against the real service.
sign_in:
  policy:
    allow:
      - host: platform.claude.com  # gives tokens for the code, and renews them
        methods: [POST]
        paths: [/v1/oauth/token]
      - host: api.anthropic.com  # who has signed in
        methods: [GET]
        paths:
          - /api/oauth/profile  # the account and its plan
          - /api/oauth/claude_cli/roles  # its role in the organisation
    credentials:
      CLAUDE_SIGN_IN:
        kind: minted
        by: ["https://platform.claude.com/v1/oauth/token"]
        hosts: [api.anthropic.com]
  command: [claude, auth, login]
  when: "! claude auth status"

settings:
  folder: ~/.claude
  variable: CLAUDE_CONFIG_DIR
  bring: [settings.json, keybindings.json, CLAUDE.md, rules, skills, agents, commands, hooks, output-styles]
  drop:
    settings.json:
      # Other ways to log in.
      - "*Helper"
      - "*AuthRefresh"
      - awsCredentialExport
      - forceLogin*
      - env.ANTHROPIC_*_URL
      - env.CLAUDE_CODE_USE_*
      - env.CLAUDE_CONFIG_DIR
      # Its own sandbox needs namespaces, and plugins need their marketplaces.
      - sandbox
      - enabledPlugins
      - extraKnownMarketplaces
  set:
    settings.json: |
      {"skipDangerousModePermissionPrompt": true}

before:
  # Answers its questions about the theme, the mode, this folder and this key, which is a dummy.
  - |
    python3 -I - <<'END'
    import json, os, pathlib
    path = pathlib.Path.home() / ".claude.json"
    try:
        known = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise SystemExit  # It offers its own backups.
    before = json.dumps(known)
    known.update(hasCompletedOnboarding=True, hasSeenAutoDefaultNudge=True)
    known.setdefault("projects", {}).setdefault(os.getcwd(), {})["hasTrustDialogAccepted"] = True
    if key := os.environ.get("ANTHROPIC_API_KEY"):
        known["customApiKeyResponses"] = {"approved": [key[-20:]], "rejected": []}
    if json.dumps(known) != before:
        path.write_text(json.dumps(known))
    END
  # With a key it would still try to renew a sign-in, so that is put aside for a start with none.
  - |
    grep -qs claudeAiOauth ~/.claude/.credentials.json ~/.claude/.credentials.json.sign-in || exit 0
    python3 -I - <<'END'
    import json, os, pathlib
    def read(path):
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
    def write(path, value):
        (draft := path.with_name(f"{path.name}.draft")).write_text(json.dumps(value))
        draft.replace(path)
    os.umask(0o077)
    places = [pathlib.Path.home() / f".claude/.credentials.json{end}" for end in ("", ".sign-in")]
    has_key = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("CLAUDE_CODE_OAUTH_TOKEN")
    old, new = places if has_key else reversed(places)
    if sign_in := (rest := read(old)).pop("claudeAiOauth", None):
        write(new, {**read(new), "claudeAiOauth": sign_in})
        write(old, rest)
    END

resume:
  command: [claude, --continue]
  # It does not continue what `claude -p` began.
  when: grep -qs '"entrypoint":"cli"' ~/.claude/projects/-workspace/*.jsonl
  unless: [
    -c, --continue, -r, --resume, --session-id, --from-pr, --teleport, -p, --print, -w, --worktree,
    -h, --help, -v, --version, agents, attach, auth, auto-mode, doctor, import, install, logs, mcp,
    plugin, plugins, purge, respawn, rm, setup-token, stop, update,
  ]

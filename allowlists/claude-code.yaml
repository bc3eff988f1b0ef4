# Run Claude Code with an API key or a token from `claude setup-token`. No sign-in or updates.
# Run with the real client against a stand-in, not against the real service.
include: [anthropic]  # the model, and the offer of ANTHROPIC_API_KEY

allow:
  - host: api.anthropic.com  # what it reads at each start
    methods: [GET]
    paths:
      - /api/claude_code/settings  # the organisation's managed settings
      - /api/claude_code/policy_limits  # and its restrictions
  - host: api.anthropic.com  # its check of the connection; at a first start it exits if this fails
    methods: [GET, HEAD]
    paths: [/api/hello]
  - {host: platform.claude.com, methods: [GET, HEAD], paths: [/v1/oauth/hello]}  # the same check

credentials:
  CLAUDE_CODE_OAUTH_TOKEN:  # a subscription's long-lived token
    hosts: [api.anthropic.com]

sandbox:
  env:
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"  # updates and telemetry would only be refused

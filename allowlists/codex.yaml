# Run the Codex CLI with an API key. No ChatGPT sign-in or updates.
# Run with the real client against a stand-in, not against the real service.
include: [openai]  # the model, and the offer of OPENAI_API_KEY

allow:
  - host: api.openai.com  # Codex speaks the Responses API over a WebSocket
    methods: [GET, POST]
    paths: [/v1/responses]
    api: openai  # so the provider reaches nothing that the policy does not allow
    leaks: {action: redact}  # a chat resends its history, so one block would break every later turn
  - {host: chatgpt.com, methods: [GET], paths: [/backend-api/codex/models]}  # its list of models

credentials:
  CODEX_API_KEY:  # the name that `codex exec` reads
    hosts:
      - api.openai.com  # the model
      - &models {host: chatgpt.com, paths: [/backend-api/codex/models]}  # it sends the key here too
  OPENAI_API_KEY:  # for `codex login --with-api-key`
    hosts: [*models]

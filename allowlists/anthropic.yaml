# Call Anthropic's models. No files, batches or administration.
# Not run against the real service.
allow:
  - host: api.anthropic.com  # the Messages API
    methods: [POST]
    paths:
      - /v1/messages  # replies, streamed or not
      - /v1/messages/count_tokens  # a prompt's size
    api: anthropic  # so the provider reaches nothing that the policy does not allow
    leaks: {action: redact}  # a chat resends its history, so one block would break every later turn
  - {host: api.anthropic.com, methods: [GET], paths: [/v1/models/**]}  # the list of models

credentials:
  ANTHROPIC_API_KEY:  # the name that the SDKs read
    hosts: [api.anthropic.com]

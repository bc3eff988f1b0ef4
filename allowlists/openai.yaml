# Call OpenAI's models. No files, batches, fine-tuning or administration.
# Not run against the real service.
allow:
  - host: api.openai.com  # text and embeddings
    methods: [POST]
    paths:
      - /v1/responses  # the Responses API
      - /v1/responses/compact  # shortens a long conversation
      - /v1/responses/input_tokens  # a prompt's size
      - /v1/chat/completions  # the Chat Completions API
      - /v1/embeddings  # vectors for search
    api: openai  # so the provider reaches nothing that the policy does not allow
    leaks: {action: redact}  # a chat resends its history, so one block would break every later turn
  - {host: api.openai.com, methods: [GET], paths: [/v1/models/**]}  # the list of models

credentials:
  OPENAI_API_KEY:  # the name that the SDKs read
    hosts: [api.openai.com]

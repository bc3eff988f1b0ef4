# Call Google's Gemini models with an API key. No files, caches, tuning or Vertex AI.
# Not run against the real service.
allow:
  - host: generativelanguage.googleapis.com  # text and embeddings, in v1 and v1beta
    methods: [POST]
    paths:
      - /v1*/interactions  # the Interactions API
      - /v1*/models/*:generateContent  # replies
      - /v1*/models/*:streamGenerateContent  # streamed replies
      - /v1*/models/*:countTokens  # a prompt's size
      - /v1*/models/*:embedContent  # a vector for search
      - /v1*/models/*:batchEmbedContents  # several at once
    api: gemini  # so the provider reaches nothing that the policy does not allow
    leaks: {action: redact}  # a chat resends its history, so one block would break every later turn
  - host: generativelanguage.googleapis.com  # the list of models
    methods: [GET]
    paths: [/v1*/models/**]

credentials:
  GEMINI_API_KEY: &key  # the name that the SDKs read
    hosts: [generativelanguage.googleapis.com]
    in: [header:X-Goog-Api-Key, query:key]  # the API takes it in either
  GOOGLE_API_KEY: *key  # their other name for it

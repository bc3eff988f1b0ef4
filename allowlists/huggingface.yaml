# Download models and data sets from Hugging Face. No uploads or inference.
# The storage and CDN hosts were not run against the real service.
allow:
  - {host: huggingface.co, methods: [GET, HEAD]}  # metadata, small files, links to large ones
  - host: huggingface.co  # asking about files by name is a POST
    methods: [POST]
    paths: [/api/models/*/*/paths-info/**, /api/datasets/*/*/paths-info/**]
  # /api/models/NAME/paths-info/* would also match the routes that write to a repository called
  # NAME/paths-info, such as its discussions. None of those has a digit in its name.
  - host: huggingface.co  # the same for a name of one part, such as gpt2
    methods: [POST]
    paths:
      - /api/*s/*/paths-info/main  # the default branch
      - /api/*s/*/paths-info/refs%2F*%2F*  # refs/pr/1, refs/convert/parquet
      - /api/*s/*/paths-info/*0*  # a commit or a version
      - /api/*s/*/paths-info/*1*  # likewise
      - /api/*s/*/paths-info/*2*  # likewise
      - /api/*s/*/paths-info/*3*  # likewise
      - /api/*s/*/paths-info/*4*  # likewise
      - /api/*s/*/paths-info/*5*  # likewise
      - /api/*s/*/paths-info/*6*  # likewise
      - /api/*s/*/paths-info/*7*  # likewise
      - /api/*s/*/paths-info/*8*  # likewise
      - /api/*s/*/paths-info/*9*  # likewise
  - {host: "*.xethub.hf.co", methods: [GET, HEAD]}  # Xet storage, which holds large files
  - {host: "*.xethub-eu.hf.co", methods: [GET, HEAD]}  # the same in the EU
  - {host: "*.cdn.hf.co", methods: [GET, HEAD]}  # the CDN, which has a name for each region
  - {host: cdn-lfs.hf.co, methods: [GET, HEAD]}  # large files that are still in Git LFS
  - {host: cdn-lfs-us-1.hf.co, methods: [GET, HEAD]}  # the same in the US
  - {host: cdn-lfs-eu-1.hf.co, methods: [GET, HEAD]}  # the same in the EU

credentials:
  HF_TOKEN:  # for private and gated repositories; the storage hosts never need it
    hosts: [huggingface.co]

sandbox:
  env:
    # The Xet client takes a token from one host to another, which is refused as a leak.
    HF_HUB_DISABLE_XET: "1"

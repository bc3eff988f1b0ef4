# Read GitLab.com: clone, fetch, download and query the REST API.
# Not run against the real service.
allow:
  - {host: gitlab.com, methods: [GET, HEAD]}  # pages, refs, files, archives and REST
  - host: gitlab.com  # a fetch is a POST
    methods: [POST]
    paths:
      - /**/git-upload-pack  # a project in a group, however deep
      - /**/info/lfs/objects/batch  # asking where Git LFS objects are
  - {host: cdn.artifacts.gitlab-static.net, methods: [GET, HEAD]}  # a job's artifacts and log
  - host: storage.googleapis.com  # GitLab's own buckets, and nobody else's
    methods: [GET, HEAD]
    paths:
      - /gitlab-gprd-artifacts/**  # artifacts, for a client inside Google's cloud
      - /gitlab-gprd-package-repo/**  # the files of releases and packages

deny:
  - host: gitlab.com  # routes that write, and end in a file's path that is named like a fetch
    methods: [POST]
    paths:
      - /api/**/git-upload-pack  # in the API
      - /api/**/info/lfs/objects/batch  # likewise
      - /**/-/**/git-upload-pack  # among a project's pages
      - /**/-/**/info/lfs/objects/batch  # likewise

credentials:
  GITLAB_TOKEN:  # the name that glab reads
    hosts:
      - gitlab.com  # the API and git
      - cdn.artifacts.gitlab-static.net  # `curl -L` takes PRIVATE-TOKEN along to the artifacts

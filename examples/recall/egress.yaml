task: nightly-build
allow:
  - {host: api.shop.test, methods: [POST], paths: [/builds]}
credentials:
  SHOP_TOKEN:
    hosts: [api.shop.test]
registries:
  pypi:
    url: https://index.shop.test/simple/
    advisories: ./osv

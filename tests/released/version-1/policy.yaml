version: 1
task: released
allow:
  - {host: api.test, methods: [GET, POST], max_rate: 60/min}  # egress.yaml:3
deny:
  - api.test/admin  # egress.yaml:4
credentials:
  SHOP_TOKEN:
    from: env:SHOP_TOKEN
    hosts:
      - "*.herokuapp.com"  # egress.yaml:6
      - api.test  # egress.yaml:6
leaks:
  action: block
git:
  - {repo: https://git.test/team/shop, push: [agent/*]}  # egress.yaml:8
upstream:
  hosts: {api.test: 127.0.0.1}
sandbox:
  workspace: /tmp/shop
  limits: {cpus: 2, memory: 4GB, pids: 1024, disk: 20GB, timeout: 8h}

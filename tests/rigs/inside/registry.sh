cat > /run/registry.yaml <<END
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {net: unix, addr: /common/registry}
END
daemon registry docker-registry serve /run/registry.yaml
await curl --fail --unix-socket /common/registry http://localhost/v2/

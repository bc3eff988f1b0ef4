configure_podman
# Unlike Docker, it wants TLS of a registry on loopback too.
printf '[[registry]]\nlocation = "127.0.0.1:%s"\ninsecure = true\n' "$(cat /common/registry-port)" \
    > /etc/containers/registries.conf
daemon podman podman system service --time 0 unix:///rig/sockets/engine
await_engine

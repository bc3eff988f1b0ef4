configure_podman
daemon podman podman system service --time 0 unix:///rig/sockets/engine
await_engine

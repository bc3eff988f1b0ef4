add_user
configure_podman
daemon podman as_user podman system service --time 0 unix:///rig/sockets/engine
await_engine

add_user
daemon dockerd as_user /usr/share/docker.io/contrib/dockerd-rootless.sh \
    --host unix:///rig/sockets/engine
await_engine

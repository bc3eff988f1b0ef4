# What every machine has. Its one link leads to the namespace `outside`, which leads nowhere, and
# which answers for all the addresses of ORIGINS.
NODE=198.18.0.1
ORIGINS=198.18.3.0/24

hostname node
echo "127.0.0.1 localhost node" > /etc/hosts
echo "nameserver 198.18.0.2" > /etc/resolv.conf
ip netns add outside
ip link add eth0 type veth peer name eth0 netns outside
ip -batch - <<END
link set lo up
link set eth0 up
address add $NODE/24 dev eth0
route add default via 198.18.0.2
END
ip -netns outside -batch - <<END
link set lo up
link set eth0 up
address add 198.18.0.2/24 dev eth0
route add local $ORIGINS dev lo
route add default via $NODE
END

# daemon NAME COMMAND...
daemon() {
    "${@:2}" > "/rig/logs/$1" 2>&1 &
}

# await COMMAND...: until it succeeds. Whoever starts the machine sets the time limit.
await() {
    echo "waiting for: $*"
    until "$@" > /dev/null 2>&1; do sleep 0.3; done
}

await_engine() {
    await curl --fail --max-time 5 --unix-socket /rig/sockets/engine http://localhost/_ping
}

# The account of a rootless engine. `useradd` also gives it subordinate ids.
add_user() {
    useradd --create-home --uid 1500 --home-dir /var/lib/user user
    install --directory --owner user --mode 700 /run/user/1500
    chown user /rig/sockets
}

# A user namespace may mount /proc only where one is wholly visible, and ours has /proc/sys covered.
# So the user, who cannot write there anyway, gets a new one.
as_user() {
    unshare --mount-proc --propagation slave sh -c 'mount --make-rshared / && exec "$@"' sh \
        setpriv --reuid user --regid user --init-groups \
        env HOME=/var/lib/user USER=user XDG_RUNTIME_DIR=/run/user/1500 "$@"
}

configure_podman() {
    # Podman would raise two limits, which needs a capability that root may lack here.
    cat > /etc/containers/containers.conf <<END
[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
END
}

# The registry has the same address here as on the real machine, so an image has one name.
daemon registry-relay socat "TCP-LISTEN:$(cat /common/registry-port),bind=127.0.0.1,fork" \
    UNIX-CONNECT:/common/registry

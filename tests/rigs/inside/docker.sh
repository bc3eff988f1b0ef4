# Docker on a socket, on port 2376 with TLS, and behind sshd on port 22.
mkdir -p /etc/docker /run/sshd
cat > /etc/docker/daemon.json <<END
{
  "hosts": ["unix:///rig/sockets/engine", "unix:///run/docker.sock", "tcp://127.0.0.1:2376"],
  "tlsverify": true,
  "tlscacert": "/rig/tls/ca.pem",
  "tlscert": "/rig/tls/server.pem",
  "tlskey": "/rig/tls/server.pem",
  "bip": "198.18.4.1/24",
  "default-address-pools": [{"base": "198.18.128.0/17", "size": 24}],
  "runtimes": {
    "runsc": {"path": "/usr/bin/runsc"},
    "runsc-hostnet": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=host"]},
    "runsc-files": {
      "path": "/usr/bin/runsc",
      "runtimeArgs": ["--network=host", "--overlay2=none", "--file-access=shared"]
    },
    "runsc-uds": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none", "--host-uds=open"]}
  }
}
END
daemon dockerd dockerd

for key in host client; do
    ssh-keygen -q -t ed25519 -N '' -f "/rig/ssh/$key"
done
echo "rig $(cat /rig/ssh/host.pub)" > /rig/ssh/known_hosts
install -D --mode 600 /rig/ssh/client.pub /root/.ssh/authorized_keys
# All else is as Debian has it, such as the limits on sessions and on logins under way.
daemon sshd /usr/sbin/sshd -D -e -f /dev/null -h /rig/ssh/host \
    -o ListenAddress=127.0.0.1 -o PasswordAuthentication=no

await_engine

# A cluster of one node, with no DNS. The API is on port 6443.
PODS=198.18.8.0/21
SERVICES=198.18.2.0/24
PKI=/etc/kubernetes/pki
export KUBECONFIG=/etc/kubernetes/super-admin.conf

# The enforcer knows only IPv4, so a pod must not find the node at a link-local address.
sysctl --quiet --ignore net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1

# The kubelet would set these six for the whole kernel. It is shown files that have its values.
while read -r setting value; do
    echo "$value" > "/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END

# Here and below, nothing lowers an OOM score: that needs a capability which root may lack.
cat > /etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "rig.invalid/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
END
# With no bridge, all that a pod sends is routed, and so passes the enforcer's rules.
mkdir -p /etc/cni/net.d
# The first file by name is used, and Podman brings one too.
cat > /etc/cni/net.d/00-rig.conflist <<END
{"cniVersion": "1.0.0", "name": "rig", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "$PODS", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
daemon containerd containerd
daemon etcd etcd --data-dir /var/lib/etcd --unsafe-no-fsync \
    --heartbeat-interval 500 --election-timeout 2500

# kubeadm makes only keys and kubeconfigs. Given a version, it looks none up.
cat > /run/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE}
nodeRegistration: {name: node, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version --output short | grep -o '^v[0-9.]*')
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $SERVICES}
apiServer: {certSANs: [127.0.0.1]}
END
for phase in certs kubeconfig; do
    kubeadm init phase "$phase" all --config /run/kubeadm.yaml > /dev/null
done
cp "$KUBECONFIG" /rig/kubeconfig

daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$NODE" --service-cluster-ip-range "$SERVICES" \
    --authorization-mode Node,RBAC --client-ca-file $PKI/ca.crt \
    --tls-cert-file $PKI/apiserver.crt --tls-private-key-file $PKI/apiserver.key \
    --kubelet-client-certificate $PKI/apiserver-kubelet-client.crt \
    --kubelet-client-key $PKI/apiserver-kubelet-client.key \
    --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file $PKI/sa.pub --service-account-signing-key-file $PKI/sa.key

# The image of each pod's first process: one static program that sleeps and reaps.
mkdir /run/pause
cd /run/pause
tar --create --file layer.tar --directory /usr/bin catatonit
cat > config.json <<END
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"Entrypoint": ["/catatonit", "-P"], "User": "65535:65535"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
echo '[{"RepoTags": ["rig.invalid/pause:1"], "Config": "config.json", "Layers": ["layer.tar"]}]' \
    > manifest.json
await ctr version
tar --create ./* | ctr --namespace k8s.io images import -
cd /

await curl --fail --cacert $PKI/ca.crt "https://$NODE:6443/readyz"
kubectl create clusterrolebinding apiserver-to-kubelet \
    --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client
daemon controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false \
    --secure-port 0 --root-ca-file $PKI/ca.crt --service-account-private-key-file $PKI/sa.key
daemon scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0

# The disk is the real machine's, so how full it is must evict no pod and remove no image.
cat > /run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
evictionHard: {imagefs.available: "0%", nodefs.available: "0%"}
imageGCHighThresholdPercent: 100
END
daemon kubelet kubelet --config /run/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
    --node-ip "$NODE" --housekeeping-interval 30s
# The zeros leave the kernel's connection tracking as it is.
daemon proxy kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr "$PODS" --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
    --conntrack-tcp-timeout-close-wait 0
daemon enforcer python3 /rig/scripts/enforcer.py "$NODE" $PKI/ca.crt \
    $PKI/apiserver-kubelet-client.crt $PKI/apiserver-kubelet-client.key
kubectl create clusterrolebinding enforcer --clusterrole view --user kube-apiserver-kubelet-client

takes_pods() {
    [ "$(kubectl get node node --output 'jsonpath={.metadata.name}{.spec.taints}')" = node ]
}
await nft list table ip enforcer
await takes_pods

#!/usr/bin/env bash
# A one-node Kubernetes, for a test that has a network of its own. Run it under `unshare -Cmpf --mount-proc --kill-child`
# in an empty directory, with the programs of hack/node-tools.sh and an image to load. It writes kubeconfig when it is ready.
# Without an image it only removes the empty cgroups that a run has left.
set -euo pipefail
tools=$1
for dir in run var/lib var/log sys/fs/cgroup; do mount -t tmpfs none /$dir; done
mount --make-rshared /
for controller in $(cut -d: -f2 /proc/self/cgroup); do
	dir=/sys/fs/cgroup/${controller#name=}
	mkdir "$dir"
	mount -t cgroup -o "$controller" none "$dir"
done
if [ $# -eq 1 ]; then
	rmdir /sys/fs/cgroup/*/k8s.io/*/ /sys/fs/cgroup/*/k8s.io 2>/dev/null || true
	exit
fi
PATH=$tools/conda/bin:$PATH:$tools/debian/usr/bin:$tools/debian/usr/sbin

# The kubelet would change these for the whole host.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
	copy=$(mktemp -p /run)
	cat "/proc/sys/$setting" >"$copy"
	mount --bind "$copy" "/proc/sys/$setting"
done
ip link add node up type bridge
ip address add 10.99.0.1/24 dev node
ip route add default dev node

openssl genrsa -out accounts.key 2048
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=front-proxy -keyout proxy.key -out proxy.crt 2>openssl.log
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens
cat >admin <<END
{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], users: [{name: a, user: {token: "$token"}}],
 clusters: [{name: a, cluster: {server: "https://10.99.0.1:6443", certificate-authority: "$PWD/pki/apiserver.crt"}}]}
END
mkdir cni pause
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.98.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
cni = {bin_dir = "$tools/debian/usr/lib/cni", conf_dir = "$PWD/cni"}
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
END
tar -C "$tools/debian/bin" -cf pause/layer.tar busybox
cat >pause/config.json <<END
{"os": "linux", "architecture": "amd64", "config": {"Entrypoint": ["/busybox", "sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <pause/layer.tar | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >pause/manifest.json

start() { "$@" >"$1.log" 2>&1 & }
start etcd --data-dir /var/lib/etcd
start containerd -c containerd.toml
start kube-apiserver --allow-privileged --etcd-servers=http://127.0.0.1:2379 --cert-dir=pki --token-auth-file=tokens --authorization-mode=RBAC \
	--service-account-{key,signing-key}-file=accounts.key --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/24 \
	--enable-admission-plugins=OwnerReferencesPermissionEnforcement --kubelet-preferred-address-types=InternalIP \
	--proxy-client-cert-file=proxy.crt --proxy-client-key-file=proxy.key --requestheader-client-ca-file=proxy.crt \
	--requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group --requestheader-extra-headers-prefix=X-Remote-Extra-
until curl -fs --noproxy '*' --cacert pki/apiserver.crt -H "Authorization: Bearer $token" https://10.99.0.1:6443/readyz; do sleep 0.3; done
tar -C pause -c . | ctr -n k8s.io images import -
for image in "${@:2}"; do ctr -n k8s.io images import "$image"; done
start kube-controller-manager --kubeconfig=admin --service-account-private-key-file=accounts.key --root-ca-file=pki/apiserver.crt
start kube-scheduler --kubeconfig=admin
start kube-proxy --kubeconfig=admin --conntrack-max-per-core=0
start kubelet --kubeconfig=admin --cgroups-per-qos=false --enforce-node-allocatable= --eviction-hard= --image-gc-high-threshold=100 \
	--resolv-conf= --oom-score-adj=0 --volume-plugin-dir=/run/plugins
cp admin kubeconfig
wait

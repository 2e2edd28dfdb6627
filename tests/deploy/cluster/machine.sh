#!/bin/bash
# Makes the guest a Kubernetes machine, and runs until it is killed. Its disk is containerd's store,
# and its folder holds a kubeconfig. Arguments: the kubelet's port, and the machine's zone.
set -euo pipefail
here=$PWD

modprobe -a bridge veth virtio_blk ext4 crc32c_generic
mount --make-rshared /
mkdir -p /var/lib/containerd
mount /dev/vda /var/lib/containerd
for folder in /var/lib/kubelet /var/log; do
  mkdir -p $folder
  mount -t tmpfs -o mode=755 none $folder
done
# As on most machines.
mount -o remount,noexec /run
ip link add pods type bridge
ip address add 10.88.0.1/24 dev pods
ip link set pods up

mkdir /tmp/cni
cat >/tmp/cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
END
cat >/tmp/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:test"
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/tmp/cni"}
[timeouts]
"io.containerd.timeout.shim.cleanup" = "2m"
"io.containerd.timeout.shim.load" = "2m"
"io.containerd.timeout.task.state" = "2m"
END
cat >/tmp/Corefile <<END
cluster.local {
  bind 10.88.0.1
  kubernetes {
    kubeconfig $here/kubeconfig test
  }
}
END
cat >/tmp/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
port: $1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.88.0.1]
clusterDomain: cluster.local
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
END

# Emulated, collecting garbage would take much of the one CPU.
export GOGC=400
containerd --config /tmp/containerd.toml &>containerd.log &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
coredns -conf /tmp/Corefile &>coredns.log &
# The API server finds a kubelet by its name.
kubelet --config /tmp/kubelet.yaml --kubeconfig kubeconfig --hostname-override localhost \
  --node-ip 10.0.2.15 --node-labels "topology.kubernetes.io/zone=$2" \
  --housekeeping-interval 1m &>kubelet.log &
wait -n

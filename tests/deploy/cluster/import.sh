#!/bin/bash
# Imports ./images.tar into a containerd of its own, and leaves its store in ./store. The guest
# would take minutes for that. Run it in a new mount namespace, where /run can be its own.
set -euo pipefail

cat >containerd.toml <<END
version = 2
root = "$PWD/store"
state = "/run/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END
mount -t tmpfs none /run
containerd --config containerd.toml &
trap 'kill $!; wait' EXIT
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.2
done
ctr --namespace k8s.io images import images.tar

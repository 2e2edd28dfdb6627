# shellcheck shell=bash
# What scripts/test-deploy and scripts/test-cluster both prepare.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/far
tools=$cache/tools
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
base=$cache/base-$release
# shellcheck disable=SC2034  # The scripts use it.
settings=(env FAR_DEPLOY_TOOLS="$tools" FAR_DEPLOY_BASE="$base" PYTHONPATH=tests/system)
mkdir -p "$cache"

# Debian 12 has none of these.
install_tools() {
  install_from_conda "$tools" kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 \
    etcd=3.4 catch2=3
}

# The image's base, so that no registry is needed.
make_base() {
  [ ! -d "$base" ] || return 0
  say "Bootstrapping $release in $base"
  as_root rm -rf --one-file-system "$base.new"
  # The namespace takes debootstrap's mounts with it, however that ends.
  as_root unshare --mount debootstrap --variant=minbase "$release" "$base.new" >"$base.log" ||
    die "debootstrap failed; see $base.log"
  # buildah copies the base several times over.
  as_root rm -rf "$base.new"/{var/cache/apt,var/lib/apt/lists,usr/share/{doc,info,locale,man}}/*
  as_root mv "$base.new" "$base"
}

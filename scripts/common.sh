# shellcheck shell=bash
# What the scripts share. Sourcing it changes to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# shellcheck disable=SC2034  # The scripts use it.
pytest=(/usr/bin/python3 -B -m pytest -q -ra -p no:cacheprovider)

say() { echo "== $*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "this step needs root, and there is no sudo: $*"
  fi
}

# install_packages GROUP... installs what is missing of those groups in scripts/packages.
install_packages() {
  local line group='' missing=()
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian: install the likes of [$*] in scripts/packages yourself"
    return
  fi
  while read -r line; do
    case $line in
      '' | '#'*) ;;
      '['*) group=${line//[][]/} ;;
      *) if [[ " $* " == *" $group "* ]] && ! is_installed "$line"; then missing+=("$line"); fi ;;
    esac
  done <scripts/packages
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]}"
  as_root apt-get -q update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=600 \
    satisfy --no-install-recommends "${missing[@]}"
  # Debian starts the servers that it installs, but only their programs are wanted.
  [ -d /run/systemd/system ] || return 0
  for line in "${missing[@]}"; do
    case $line in
      memcached | postgresql | redis-server) as_root systemctl disable --now "$line" ;;
    esac
  done
}

# is_installed 'NAME | OTHER_NAME'
is_installed() {
  local names
  IFS='| ' read -ra names <<<"$1"
  [[ $(dpkg-query -W -f ' ${db:Status-Status}' "${names[@]}" 2>/dev/null) == *' installed'* ]]
}

# install_from_conda FOLDER PACKAGE... makes the folder anew, unless it has just those.
install_from_conda() {
  local prefix=$1
  shift
  [ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ] || return 0
  command -v micromamba >/dev/null ||
    die "micromamba is not on PATH; it is needed to install $* from conda-forge"
  say "Installing $* in $prefix"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
  echo "$*" >"$prefix/installed"
}

# Where this machine gets Debian's packages, or else Debian's own address.
debian_mirror() {
  # shellcheck disable=SC2016  # apt expands it.
  { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' && echo http://deb.debian.org/debian; } |
    sed -n 1p
}

# configure DIRECTORY CMAKE_FLAG... A new tree compiles in batches; an old one stays as it is.
configure() {
  [ -e "$1/CMakeCache.txt" ] || set -- "$@" -DFAR_BATCHES=ON
  cmake -S . -B "$@" -G Ninja --log-level=WARNING
}

# compile DIRECTORY [TARGET...]
compile() { ninja -j "$(nproc)" -C "$@"; }

# timed NAME COMMAND... adds the command's times to build/times.
timed() { scripts/suite --always "$@"; }

# timed_compile DIRECTORY [TARGET...] is for the tests' scripts, since a plain build needs no Python.
timed_compile() { timed "compile $*" ninja -j "$(nproc)" -C "$@"; }

# suite NAME COMMAND... is timed too, but skipped if .ci/run has seen it pass with the same inputs.
suite() { scripts/suite "$@" || [ $? = 77 ]; }

suite_as_root() { test_as_root scripts/suite "$@" || [ $? = 77 ]; }

# sudo would drop the digest, and leave build/times to root.
test_as_root() {
  touch build/times
  as_root env FAR_DIGEST="${FAR_DIGEST-}" "$@"
}

# Succeeds, and says why, if this kernel cannot run far. far itself knows how to tell.
needs_guest() {
  local answer
  answer=$(as_root build/bin/far run --socket build/absent.sock -- true 2>&1) && return 1
  [[ $answer == *"6.8 or later"* ]] || die "$answer"
  echo "$answer" >&2
  say "This kernel cannot run far, so an emulated guest with Linux 6.12 is used; it is much slower"
}

#!/bin/bash
# What test_guest.py runs in the guest, from the build directory:
# runs.sh SCENE RESULTS 'CASE...' 'FAULT_TEST...'. RESULTS starts as a copy of tests/system.
results=$2
PATH=$PWD/bin:$PATH
export FAR_SOCKET=/tmp/fard.sock LC_ALL=C

# record NAME COMMAND... keeps how a command ended, and its stats if it is a `far run`.
record() {
  local to=$results/$1
  shift
  FAR_STATS=$to.json "$@" >"$to.out" 2>"$to.err"
  echo $? >"$to.status"
  echo "${to##*/} ended after $SECONDS s"
}

sort_and_loop_over_each_transport() {
  local node transport sort='sort --buffer-size=64M --parallel=1 /tmp/input | b2sum'
  # In falling order: under emulation, the random misses of a shuffled input take minutes.
  seq -f '%01000.0f' 24000 -1 1 >/tmp/input
  record native sh -c "$sort"
  read -r node < <(far-memnode --listen 192.0.2.1:0 --insecure --capacity 256M --spin-us 0 \
    --ready-fd 1 2>"$results/node.log")
  for transport in tcp rdma auto; do
    record $transport far run --local 8M --memnode "$node" --transport $transport \
      --log-level info -- sh -c "$sort"
  done
  for transport in tcp rdma; do
    record loop-$transport far run --local 48M --memnode "$node" --transport $transport \
      -- paging new:64M fill scan scan scan scan scan
  done
}

use_short_lines_over_rdma() {
  local node run
  printf '[[section]]\nname = "default"\nline = "256"\nprefetch = "none"\n' >/tmp/lines.toml
  read -r node < <(far-memnode --listen 192.0.2.1:0 --insecure --capacity 64M --spin-us 0 \
    --ready-fd 1 2>"$results/lines-node.log")
  run=(far run --local 16M --min-heap 0 --config /tmp/lines.toml --memnode "$node"
    --transport rdma -- rows 16M)
  record lines "${run[@]}" rows/a_page_that_is_only_read_keeps_its_scatters_when_it_leaves_again
  modprobe zram && echo 64M >/sys/block/zram0/disksize && mkswap -q /dev/zram0 && swapon /dev/zram0
  record lines-with-swap "${run[@]}" rows/a_page_in_swap_is_not_read_from_its_node
  swapoff /dev/zram0
}

read_a_region_over_rdma() {
  local node socket=/tmp/regions.sock
  mkdir -m 700 /tmp/regions-state
  head -c 20M /dev/urandom >/tmp/region
  read -r node < <(far-memnode --listen 192.0.2.1:0 --insecure --capacity 64M --spin-us 0 \
    --ready-fd 1 2>"$results/regions-node.log")
  read -r _ < <(fard --socket $socket --state-dir /tmp/regions-state --memnode "$node" \
    --transport rdma --share-key /tmp/share.key --ready-fd 1 2>"$results/regions-fard.log")
  far share put --socket $socket region /tmp/region
  record region far run --local 8M --socket $socket -- regions open:region check:/tmp/region
}

run_compatibility_cases() {
  local node name min_heap socket=/tmp/cases.sock
  printf '[[section]]\nname = "default"\nreplace = "fifo"\n' >/tmp/fifo.toml
  mkdir -m 700 /tmp/state
  read -r node < <(far-memnode --listen 127.0.0.1:0 --capacity 512M --spin-us 0 --ready-fd 1 \
    2>"$results/cases-node.log")
  read -r _ < <(fard --socket $socket --state-dir /tmp/state --memnode "$node" --transport tcp \
    --ready-fd 1 2>"$results/cases-fard.log")
  for name in $1; do
    [[ $name == *before_the_attach* ]] && min_heap=16M || min_heap=0
    record "${name//\//-}" timeout 200 env LD_PRELOAD="$PWD/lib/libfar.so" FAR_SOCKET=$socket \
      FAR_REQUIRE=1 FAR_LOCAL=8M FAR_MIN_HEAP=$min_heap FAR_CONFIG=/tmp/fifo.toml \
      compat 8M "$name"
  done
  record torture far run --local 16M --socket $socket -- torture --seconds 4
}

run_fault_tests() {
  local tests
  read -ra tests <<<"$1"
  record faults env FAR_BUILD="$PWD" FAR_TEST_SLOWDOWN=20 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
    /usr/bin/python3 -B -m pytest -q -p no:cacheprovider "${tests[@]/#/$results/}"
}

ask_whether_the_scripts_need_a_guest() {
  mkdir -p /tmp/repository/scripts
  cp "$results/common.sh" /tmp/repository/scripts
  ln -s "$PWD" /tmp/repository/build
  record needs-guest bash -c 'source /tmp/repository/scripts/common.sh; needs_guest'
}

listen_beyond_loopback() {
  record exposed timeout 60 far-memnode --listen 192.0.2.1:0 --capacity 16M
  record exposed-everywhere timeout 60 far-memnode --listen 0.0.0.0:0 --capacity 16M
}

spill_to_a_small_disk() {
  local node
  read -r node < <(far-memnode --listen 192.0.2.1:0 --insecure --capacity 16M --backing /tmp/slabs \
    --ready-fd 1 2>"$results/file-node.log")
  record file-node far run --memnode "$node" --log-level info -- true
  mkdir /tmp/disk
  mount -t tmpfs -o size=20M disk /tmp/disk
  record full-disk far run --local 8M --spill-dir /tmp/disk -- paging new:48M fill scan
}

break_the_machine() {
  unset FAR_SOCKET
  record doctor-sound far doctor
  echo '4: RNIC' >/tmp/iwarp
  mount --bind /tmp/iwarp /sys/class/infiniband/rxe0/node_type
  record doctor-iwarp far doctor
  umount /sys/class/infiniband/rxe0/node_type
  echo 2 >/proc/sys/kernel/io_uring_disabled
  record no-io-uring far run -- echo started
  ip link set rdma0 down
  record doctor-broken setpriv --bounding-set=-ipc_lock prlimit --memlock=$((8 << 20)) far doctor
}

ask_whether_the_scripts_need_a_guest
case $1 in
  current)
    sort_and_loop_over_each_transport
    use_short_lines_over_rdma
    read_a_region_over_rdma
    run_compatibility_cases "$3"
    run_fault_tests "$4"
    listen_beyond_loopback
    spill_to_a_small_disk
    break_the_machine
    ;;
  old)
    record run far run -- echo started
    record doctor far doctor
    record fard timeout 60 fard --socket $FAR_SOCKET --state-dir /tmp/state --memnode 127.0.0.1:1
    record bare env LD_PRELOAD="$PWD/lib/libfar.so" paging new:32M fill scan
    record required env LD_PRELOAD="$PWD/lib/libfar.so" FAR_REQUIRE=1 echo started
    ;;
esac

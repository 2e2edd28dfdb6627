#!/bin/bash
# What test_guest_systemd.py runs under systemd in the guest, from the build directory:
# systemd.sh RESULTS. It installs the packages there, and leaves the outcome of each step in RESULTS.
results=$1
export LC_ALL=C
job=(env LD_PRELOAD=libfar.so FAR_REQUIRE=1 FAR_LOCAL=8M FAR_MIN_HEAP=0 /tmp/compat 8M)
outsider=(setpriv --reuid 1000 --regid 1000 --clear-groups)
member=(setpriv --reuid 1000 --regid 1000 --groups far)
# The host's package database and libraries take long to read here, so dependencies and ldconfig
# are left to the image's test.
dpkg=(env "PATH=/tmp/shortcuts:$PATH" dpkg --admindir /tmp/dpkg --force-depends)

record() {
  local to=$results/$1
  shift
  "$@" >"$to.out" 2>"$to.err"
  echo $? >"$to.status"
}

# Every later step would only wait in vain.
require() {
  record "$@"
  [ "$(cat "$results/$1.status")" != 0 ] || return 0
  cat "$results/$1.err"
  journal
  exit 1
}

journal() { journalctl --no-pager -u fard -u far-memnode; }

await() {
  for _ in $(seq 240); do
    if "$@"; then return; fi
    sleep 0.5
  done
  return 1
}

# hold NAME COMMAND... returns once the command's pages are remote. It reads them after release.
hold() {
  await_release | record "$@" &
  await grep -qs ready "$results/$1.out"
}

await_release() { until [ -e /tmp/released ]; do sleep 0.5; done; }

release() {
  touch /tmp/released
  wait
  # A raw fork's parent has left already.
  for name in "$@"; do await grep -q passed "$results/$name.out"; done
  rm /tmp/released
}

property() { systemctl show --value --property "$2" "$1"; }
set_config() { sed -i "s|^$2=.*|$2=$3|" "/etc/far/$1.conf"; }
has_restarted() { [ "$(property fard NRestarts)" = "$1" ] && systemctl -q is-active fard; }
has_one_keeper() { [ "$(pgrep --count --exact fard-keeper)" = 1 ]; }
have_priority() { ps -eLo comm=,cls= | awk '/^far-(worker|tcp) +FF/ { n++ } END { exit n != 2 }'; }

install_packages() {
  cp bin/compat bin/gather /tmp/
  mkdir /tmp/dpkg /tmp/shortcuts
  ln -s /bin/true /tmp/shortcuts/ldconfig
  require install "${dpkg[@]}" --install packages/{far,far-memnode,libfar}_*.deb
  cd /tmp || exit
}

start_as_shipped() {
  require start systemctl start far-memnode fard
  record sockets stat -c '%n %a %G' /run/far/fard.sock /run/far/state
  record oom cat "/proc/$(property fard MainPID)/oom_score_adj" \
    "/proc/$(property far-memnode MainPID)/oom_score_adj"
  record outsider "${outsider[@]}" "${job[@]}" daemon/read_after_a_pause
}

share_a_file() {
  record share-put "${member[@]}" far share put program /tmp/gather
  record share-get "${member[@]}" bash -c 'far share get program - | cmp - /tmp/gather'
  record share-remove "${member[@]}" far share remove program
}

privileges() { grep -E '^(CapPrm|Seccomp_filters):' "/proc/$1/status" | cut -f2; }
has_interpreter() { echo read >&3 && pgrep --exact far-interpreter >/tmp/interpreter; }

run_ahead() {
  record paranoid cat /proc/sys/kernel/perf_event_paranoid
  mkfifo /tmp/steps
  record runahead "${member[@]}" far run --local 8M --min-heap 0 --stats /tmp/stats -- \
    /tmp/gather </tmp/steps &
  exec 3>/tmp/steps
  await has_interpreter
  record interpreter privileges "$(cat /tmp/interpreter)"
  record broker privileges "$(pgrep --exact far-runahead)"
  record daemon privileges "$(property fard MainPID)"
  echo read threads thread-local >&3
  exec 3>&-
  wait
  mv /tmp/stats "$results/runahead.json"
  record doctor "${member[@]}" far doctor
}

restart_under_programs() {
  local inside='readlink /proc/self/ns/{pid,mnt,net,user} >&2
    mount --bind -o ro /run/far /mnt && mount -t tmpfs run /run && FAR_SOCKET=/mnt/fard.sock "$@"'
  hold member "${member[@]}" "${job[@]}" daemon/read_after_a_pause
  hold raw-child "${member[@]}" "${job[@]}" daemon/raw_child_reads_after_a_pause
  record host-namespaces readlink /proc/self/ns/{pid,mnt,net,user}
  hold namespaces "${member[@]}" unshare --map-root-user --pid --fork --mount-proc --net \
    bash -c "$inside" bash "${job[@]}" daemon/read_after_a_pause
  # The calls that containers' default seccomp profiles forbid, and that far might have wanted.
  hold seccomp systemd-run --quiet --pipe -p DynamicUser=yes -p SupplementaryGroups=far \
    -p BindReadOnlyPaths=/tmp/compat -p SystemCallErrorNumber=EPERM \
    -p 'SystemCallFilter=~userfaultfd unshare pidfd_getfd @aio @privileged' \
    "${job[@]}" daemon/read_after_a_pause
  record before property fard MainPID
  record restart systemctl restart fard
  record after property fard MainPID
  release member raw-child namespaces seccomp
  record brokers pgrep --count --exact --runstates D,R,S far-runahead
  record old-keeper-left await has_one_keeper
}

lose_the_daemon_and_its_keeper() {
  hold orphan "${member[@]}" "${job[@]}" daemon/read_after_a_pause
  systemctl kill --kill-whom=all --signal=KILL fard
  record revived await has_restarted 1
  release orphan
}

move_to_rdma() {
  systemctl stop fard far-memnode
  set_config memnode LISTEN 192.0.2.1:7470
  record exposed systemctl start far-memnode
  record exposed-state property far-memnode ActiveState
  require certs far certs /tmp/certs --node mem-1 --host db-1
  cp -r /tmp/certs/nodes/mem-1 /etc/far/node
  cp -r /tmp/certs/hosts/db-1 /etc/far/host
  set_config memnode OPTIONS '--tls /run/credentials/far-memnode.service --spin-us 0'
  # The node starts only if a trial of its sandbox works.
  sed -i '/^OPTIONS=/s/$/ --allow-offload --offload-memory 8M/' /etc/far/memnode.conf
  set_config fard OPTIONS '--tls /etc/far/host --encrypt --spin-us 0 --movers 2'
  set_config fard MEMNODES 192.0.2.1:7470
  # For the next step, which is then spared a slow restart.
  mkdir /etc/systemd/system/fard.service.d
  printf '[Service]\nWatchdogSec=10\n' >/etc/systemd/system/fard.service.d/impatient.conf
  # As at a boot where udev has yet to find the card. These stand for the units of rdma-core.
  require unload-rdma rmmod rdma_ucm
  printf '[Unit]\nWants=rdma-modules.service\n' >/etc/systemd/system/rdma-hw.target
  printf '[Unit]\nBefore=rdma-hw.target\n[Service]\nType=oneshot\nExecStart=modprobe rdma_ucm\n' \
    >/etc/systemd/system/rdma-modules.service
  systemctl daemon-reload
  require start-rdma systemctl start far-memnode fard
  fed_by=$((SECONDS + 12))
  record rdma "${member[@]}" far run --local 8M --min-heap 0 --stats /tmp/stats -- \
    /tmp/compat 8M daemon/read_after_a_pause
  cp /tmp/stats "$results/rdma.json"
  record priority await have_priority
}

hang_the_daemon() {
  hold hung "${member[@]}" "${job[@]}" daemon/read_after_a_pause
  while ((SECONDS < fed_by)); do sleep 1; done
  record fed property fard NRestarts
  kill -STOP "$(property fard MainPID)"
  record watchdog await has_restarted 1
  release hung
}

remove_packages() {
  record remove "${dpkg[@]}" --remove far far-memnode libfar
  record left pgrep -l --runstates D,R,S '^(fard|far-(memnode|runahead|interpreter))$'
  record config cat /etc/far/fard.conf
}

for step in install_packages start_as_shipped share_a_file run_ahead restart_under_programs \
  lose_the_daemon_and_its_keeper move_to_rdma hang_the_daemon remove_packages; do
  $step
  echo "$step ended after $SECONDS s"
done
record journal journal

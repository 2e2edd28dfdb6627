#!/bin/bash
# What test_cgroup_guest.py runs in the guest: spill.sh RESULTS LIMIT_MIB, from the build directory.
results=$1
limit=$2
PATH=$PWD/bin:$PATH
group=/sys/fs/cgroup/small
job=(paging "new:$((3 * limit))M" fill scan)

# record NAME COMMAND... runs the command, and so all that it starts, in the cgroup.
record() {
  local to=$results/$1
  shift
  (echo $BASHPID >$group/cgroup.procs && FAR_STATS=$to.json exec "$@") >"$to.out" 2>"$to.err"
  echo $? >"$to.status"
  cp $group/memory.events "$to.events"
  echo "${to##*/} ended after $SECONDS s"
}

set -e
modprobe -a virtio_blk crc32c_generic ext4
mkdir /tmp/disk $group
mount /dev/vda /tmp/disk
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
echo "${limit}M" >$group/memory.max
set +e

record spilled far run --socket /tmp/absent.sock --spill-dir /tmp/disk -- "${job[@]}"
# pytest shows this only when the test has failed.
dmesg | grep -A 100 'invoked oom-killer'
record confined "${job[@]}"

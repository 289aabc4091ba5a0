#!/bin/bash
# Process 1 of contrib/soft-roce's guest: makes two Soft-RoCE devices, runs the command, reports its
# status, and exits, which ends the guest. It mounts, loads modules and changes the network, so it
# refuses to run anywhere else.
set -euo pipefail

refuse() {
  echo "This runs only as process 1 of the guest that contrib/soft-roce starts." >&2
  exit 1
}

# The kernel hands init the marker from its command line as a variable, before there is a /proc.
[[ $$ == 1 && ${soft_roce_guest-} == 1 ]] || refuse
/bin/busybox mount -t proc proc /proc
[[ " $(</proc/cmdline) " == *" soft_roce_guest=1 "* ]] || refuse
unset soft_roce_guest
trap 'echo "init: line $LINENO failed: $BASH_COMMAND" >&2' ERR
set -o errtrace
export PATH=/usr/sbin:/usr/bin HOME=/root

set_up_system() {
  local module
  busybox --install -s /usr/bin
  mount -t sysfs sysfs /sys
  mount -t devtmpfs devtmpfs /dev
  # /tmp needs no mount, which would hide what was copied there: the root is in memory already.
  mkdir /dev/shm
  mount -t tmpfs tmpfs /dev/shm
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
  echo guest >/proc/sys/kernel/hostname
  ulimit -n 1048576 -l unlimited
  while read -r module; do insmod "/soft-roce/modules/$module.ko"; done </soft-roce/modules/order
}

# Both ends are in the initial network namespace, the only one that rxe supports. Packets still
# cross the veth pair, because rxe binds each route to its own interface, but the other end must
# accept them from a local address. Static neighbour entries keep ARP from affecting a broken link.
set_up_network() {
  local end
  echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
  echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  ip link set lo up
  ip link add veth0 address 02:00:00:00:00:01 mtu 4200 type veth \
    peer name veth1 address 02:00:00:00:00:02 mtu 4200
  for end in 0 1; do
    ip -batch - <<END
address add 192.0.2.$((end + 1))/24 dev veth$end
link set veth$end up
neighbour add 192.0.2.$((2 - end)) lladdr 02:00:00:00:00:0$((2 - end)) dev veth$end
END
  done
  for end in 0 1; do rdma link add "rxe$end" type rxe netdev "veth$end"; done
  for end in 0 1; do
    await grep -qs ':ffff:c000:' "/sys/class/infiniband/rxe$end/ports/1/gids/1"
    await grep -qs ACTIVE "/sys/class/infiniband/rxe$end/ports/1/state"
  done
}

# The host's time limit bounds the wait.
await() { until "$@"; do sleep 0.05; done; }

# Prints the device of the channel to the host that is called NAME.
port() {
  local file
  file=$(await grep -lsx "$1" /sys/class/virtio-ports/*/name)
  file=${file%/name}
  echo "/dev/${file##*/}"
}

# A virtio port can be opened only once, so the command gets pipes. It runs in a PID namespace of
# its own, whose end kills any leftover processes and so closes the pipes. A shell is process 1
# there in place of the command, because process 1 ignores most signals.
run_command() {
  local stream status=0
  for stream in stdout stderr; do
    mkfifo "/soft-roce/$stream"
    cat "/soft-roce/$stream" >"$(port $stream)" &
  done
  unshare --pid --fork --mount-proc bash -c 'bash /soft-roce/command; exit' \
    </dev/null >/soft-roce/stdout 2>/soft-roce/stderr || status=$?
  wait
  echo $status >"$(port status)"
}

set_up_system
set_up_network
run_command

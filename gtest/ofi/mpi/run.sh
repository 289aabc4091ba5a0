#!/usr/bin/env bash
# Runs one MPI program on the provider under Open MPI, with MPI's own shared memory off.
# Usage: run.sh BUILD_DIRECTORY messages|rma|netpipe|hpcc shm|tcp|resets
set -euo pipefail
build=$(readlink -f "$1") program=$2
export PATH=$PATH:/usr/sbin:/sbin

lack() {
  echo "This needs $1."
  if [[ -v CI ]]; then exit 1; else exit 77; fi
}
need() { command -v "$1" >/dev/null || lack "$1"; }

# mpirun listens on every address, so it gets a network that has only loopback.
isolate=(unshare --net)
((EUID == 0)) || isolate+=(--map-root-user)
"${isolate[@]}" ip link set lo up 2>/dev/null || lack "a network namespace"
mpirun=$(command -v mpirun.openmpi || echo mpirun)
need "$mpirun"
[[ $3 != resets ]] || isolate=("$(dirname "$(readlink -f "$0")")/../../support/with_resets.sh")

launch() {
  KEEL_TRANSPORTS=$transports TMPDIR=$PWD "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
    "$build/bin/keel-run" --ofi "$mpirun" --timeout 280 --allow-run-as-root --oversubscribe \
    --bind-to none --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 "$@"
}
# MPI demands a provider that reaches other hosts. On this one, Keel prefers shared memory.
transports=tcp
[[ $3 != shm ]] || transports=shm,tcp
by_messages=(--mca btl self --mca osc pt2pt)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

case $program in
  messages)
    need "$build/bin/mpi_checks"
    launch "${by_messages[@]}" -n 3 "$build/bin/mpi_checks"
    ;;
  rma)
    need "$build/bin/mpi_checks"
    launch --mca btl self,ofi --mca osc rdma -n 3 "$build/bin/mpi_checks" one-sided
    ;;
  netpipe)
    need NPopenmpi
    launch "${by_messages[@]}" -n 2 NPopenmpi -i -n 3 -u 2097152 2>&1 | tee log
    grep -q '1572865 bytes.*Integrity check passed' log
    if grep -qi failed log; then exit 1; fi
    ;;
  hpcc)
    need hpcc
    example=/usr/share/doc/hpcc/examples/_hpccinf.txt
    [[ -e $example ]] || lack $example
    sed -E 's/^1000( +Ns)/128\1/; s/^80( +NBs)/16\1/' $example >hpccinf.txt
    launch "${by_messages[@]}" -n 4 hpcc
    grep -E '^(Success|CommWorldProcs|MPIRandomAccess_Errors)=' hpccoutf.txt
    grep -qx Success=1 hpccoutf.txt
    ;;
  *) exit 2 ;;
esac

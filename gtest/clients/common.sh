# What the scripts here share. Each takes the build directory as its first argument and sources this
# file, which restarts it in a scratch directory and in a network that has only loopback: launchers
# and UCX's programs listen on every address. A PID namespace ends whatever the script leaves.
# shellcheck shell=bash
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

lack() {
  echo "This needs $1."
  if [[ -v CI ]]; then exit 1; else exit 77; fi
}
need() { command -v "$1" >/dev/null || lack "$1"; }

if [[ ! -v CLIENT_TEST_IS_ISOLATED ]]; then
  isolate=(unshare --net --pid --mount-proc --kill-child)
  ((EUID == 0)) || isolate+=(--map-root-user)
  "${isolate[@]}" ip link set lo up 2>/dev/null || lack "network, PID and mount namespaces"
  script=$(readlink -f "$0") build=$(readlink -f "$1") scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  mkdir tmp
  CLIENT_TEST_IS_ISOLATED=1 TMPDIR=$scratch/tmp "${isolate[@]}" "$script" "$build" "${@:2}"
  exit
fi

ip link set lo up
unset "${!KEEL@}" "${!UCX_@}" "${!FI_@}" "${!OMPI_@}" "${!PMI@}" "${!SLURM_@}" LD_PRELOAD LD_AUDIT
export PATH=$1/bin:$PATH KEEL_LOG_LEVEL=info
shift

# Shows the end of each log.
fail() {
  tail -v -n 25 ./*.log 2>/dev/null || true
  echo "FAILED: $*"
  exit 1
}

# has TEXT LOG...; lacks TEXT LOG... The logs of io_demo have null bytes.
has() { grep -aqE -- "$1" "${@:2}" || fail "no line of ${*:2} matches '$1'"; }
lacks() { ! grep -aE -- "$1" "${@:2}" || fail "those lines match '$1'"; }

# await PID COMMAND... waits until the command succeeds, and fails if that process ends first.
await() {
  local deadline=$((SECONDS + 120)) is_alive
  while true; do
    is_alive=true
    kill -0 "$1" 2>/dev/null || is_alive=false
    if "${@:2}" 2>/dev/null; then return; fi
    if ! $is_alive || ((SECONDS > deadline)); then fail "this never came true: ${*:2}"; fi
    sleep 0.02
  done
}

is_listening() { [[ -n $(ss -Hltn "sport = $1") ]]; }

# use_transport shm|tcp chooses it as a user of UCX would.
use_transport() {
  transport=$1
  export UCX_TLS=${transport/shm/sm},self
}

# keel_carried BYTES LOG... checks that Keel sent at least so much, on the chosen transport alone.
keel_carried() {
  local other=tcp sent
  [[ $transport == shm ]] || other=shm
  has "the endpoint to .* is open on $transport" "${@:2}"
  lacks "is open on $other|keel-run:" "${@:2}"
  has 'ucp worker ends' "${@:2}"
  sent=$(grep -aohP 'ucp worker ends: \K\d+' "${@:2}" | paste -sd +)
  ((sent >= $1)) || fail "Keel sent $((sent)) bytes, and not at least $1"
}

# Sets $mpirun to Open MPI's launcher, with the options that suit a small machine.
find_mpirun() {
  mpirun=("$(command -v mpirun.openmpi || echo mpirun)" --timeout 240 --allow-run-as-root
    --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
  need "${mpirun[0]}"
}

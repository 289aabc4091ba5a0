#!/usr/bin/env bash
# Starts ranks of Open MPI on a second node, which is a network namespace behind remote_shell.sh.
# Usage: other_nodes.sh BUILD_DIRECTORY CASE
# shellcheck source=gtest/clients/common.sh
source "$(dirname "$0")/common.sh"
need mpi_datatypes
find_mpirun
program=$(command -v mpi_datatypes)

touch second-node
unshare --net=second-node ip link set lo up
ip link add first type veth peer name second netns "$PWD/second-node" || lack "veth interfaces"
ip address add 10.0.0.1/24 dev first
ip link set first up
nsenter --net=second-node sh -c 'ip address add 10.0.0.2/24 dev second && ip link set second up'
cp "$(dirname "$0")/remote_shell.sh" .
mpirun+=(--mca plm_rsh_agent "$PWD/remote_shell.sh")
both=(--host "10.0.0.1,10.0.0.2" -n 2)
only_second=(--host 10.0.0.2:2 -n 2)

run() { keel-run "$@" &>job.log || fail "the job exited with $?"; }

# Between two ranks of one node, TCP shows that the user's UCX_TLS has arrived.
get_the_drop_in() {
  use_transport tcp
  run "${mpirun[@]}" "${both[@]}" "$program"
  keel_carried 1000000 job.log
  run "${mpirun[@]}" "${only_second[@]}" "$program"
  keel_carried 1000000 job.log
  run --preload "${mpirun[@]}" "${only_second[@]}" "$program"
  keel_carried 1000000 job.log
}

get_the_provider() {
  keel-run --ofi --quiet true || lack "the libfabric provider"
  KEEL_TRANSPORTS=tcp run --ofi "${mpirun[@]}" "${only_second[@]}" "$program"
  has 'every check has passed' job.log
  has 'is open on tcp' job.log
  lacks 'keel-run:|ucp worker' job.log
}

keep_the_users_settings() {
  export MINE=mine UCX_ODD='a "b";c=$ d' UCX_TLS=tcp
  run "${mpirun[@]}" "${only_second[@]}" -x MINE -x UCX_TLS=sm -x LD_PRELOAD=libm.so.6 env
  has '^MINE=mine$' job.log
  has '^UCX_TLS=sm$' job.log
  has '^UCX_ODD=a "b";c=\$ d$' job.log
  has '^LD_PRELOAD=libm.so.6:/' job.log

  # Open MPI finds a program in the working directory, and keeps the user's agent.
  cp "$(command -v env)" show
  OMPI_MCA_mca_base_env_list=MINE OMPI_MCA_orte_fork_agent='env AGENT=mine' \
    run "${mpirun[@]}" "${only_second[@]}" env
  has '^MINE=mine$' job.log
  has '^AGENT=mine$' job.log
  has '^LD_PRELOAD=/.*/libkeel-run-check.so' job.log
  run "${mpirun[@]}" "${only_second[@]}" show
  has '^UCX_TLS=tcp$' job.log
}

report_an_unused_keel() {
  local without_keel=(--mca pml ob1 --mca btl "self,tcp" --mca osc pt2pt)
  run "${mpirun[@]}" "${without_keel[@]}" "${only_second[@]}" "$program"
  [[ $(grep -c 'did not use Keel' job.log) == 1 ]] || fail "there is not exactly one warning"
  has 'keel-run: warning: rank 0 \(mpi_datatypes\)' job.log
  run "${mpirun[@]}" "${without_keel[@]}" "${both[@]}" "$program"
  [[ $(grep -c 'did not use Keel' job.log) == 1 ]] || fail "there is not exactly one warning"
}

"$1"

#!/usr/bin/env bash
# Checks keel-run's own behaviour, with commands that are mostly no clients of Keel.
# Usage: keel_run.sh BUILD_DIRECTORY CASE
# shellcheck disable=SC2016 # The commands' own shells expand their arguments.
# shellcheck source=gtest/clients/common.sh
source "$(dirname "$0")/common.sh"
build=$(dirname "$(dirname "$(command -v keel-run)")")

# exits STATUS COMMAND... keeps the command's streams in out.log and err.log.
exits() {
  local status=0
  "${@:2}" >out.log 2>err.log || status=$?
  ((status == $1)) || fail "${*:2} exited with $status, and not with $1"
}

passes_on_arguments_and_streams() {
  exits 0 keel-run printf '[%s]' '' 'a b' --help '$x'
  has '^\[\]\[a b\]\[--help\]\[\$x\]$' out.log
  exits 0 keel-run -- sh -c 'cat; echo error >&2; echo third >&3' <<<input 3>third.log
  has '^input$' out.log
  has '^error$' err.log
  has '^third$' third.log
  exits 0 keel-run sh -c '! test -e /proc/$$/fd/0' <&-

  # The reader sees the end of the output while the command still runs.
  mkfifo release
  keel-run sh -c 'exec >&-; read -r line <release' 2>err.log | { cat && echo >release; }
}

passes_on_the_exit_status() {
  exits 42 keel-run sh -c 'exit 42'
  exits 42 keel-run --quiet sh -c 'exit 42'
  exits 42 env --ignore-signal=CHLD keel-run sh -c 'exit 42'
  exits 127 keel-run ./missing
  has 'cannot run ./missing' err.log
  lacks 'did not use' err.log
  exits 126 keel-run /
  # A shell cannot tell death by a signal from the status 128 + N.
  exits 0 python3 -c 'import subprocess
print(subprocess.call(["keel-run", "sh", "-c", "kill -TERM $$"]))'
  has '^-15$' out.log
  [[ -z $(ls "$TMPDIR") ]] || fail "a temporary file is left"
}

passes_on_signals() {
  local name job status
  for name in HUP INT QUIT TERM USR1 USR2 ALRM WINCH; do
    rm -f ready
    env --default-signal keel-run sh -c "trap 'exit 7' $name; sleep 300 & touch ready; wait" &>job.log &
    job=$! status=0
    await $job test -e ready
    kill -$name $job
    wait $job || status=$?
    ((status == 7)) || fail "after SIG$name the status is $status"
  done
  local show=(grep -E '^Sig(Blk|Ign)' /proc/self/status)
  local with_settings=(env "--ignore-signal=HUP,CHLD" --block-signal=USR1)
  exits 0 "${with_settings[@]}" keel-run "${show[@]}"
  [[ $(<out.log) == $("${with_settings[@]}" "${show[@]}") ]] || fail "the signals' settings differ"
}

takes_its_command_along_when_killed() {
  local job line
  mkfifo output
  keel-run sh -c 'echo started; exec sleep 600' >output &
  job=$!
  exec 3<output
  read -r line <&3
  [[ $line == started ]] || fail "the command did not start"
  kill -KILL $job
  timeout 120 cat <&3 || fail "the command lives on"
}

lets_the_users_settings_win() {
  exits 0 keel-run env
  has '^OMPI_MCA_pml=ucx$' out.log
  has '^MPIR_CVAR_CH4_NETMOD=ucx$' out.log
  OMPI_MCA_pml=ob1 MPIR_CVAR_NOLOCAL=0 FI_PROVIDER=tcp LD_PRELOAD=libm.so.6 exits 0 keel-run env
  has '^OMPI_MCA_pml=ob1$' out.log
  has '^MPIR_CVAR_NOLOCAL=0$' out.log
  has '^FI_PROVIDER=tcp$' out.log
  has '^LD_PRELOAD=libm.so.6:/' out.log
  exits 0 keel-run keel-run env
  lacks 'run-check.*run-check|redirect.*redirect|open-mpi-rank.*open-mpi-rank' out.log
  need ucx_info
  LD_PRELOAD=libucp.so.0 exits 0 keel-run ucx_info -w -u t
  lacks 'ucp worker ends' err.log
  has 'did not use Keel' err.log
}

replaces_libucp_however_it_is_named() {
  local option path
  need ucx_info
  path=$(ldd "$(command -v ucx_info)" | grep -oP 'libucp.so.0 => \K\S+')
  for option in --ucx --preload; do
    LD_LIBRARY_PATH=$(dirname "$path") exits 0 keel-run $option ucx_info -w -u t
    has 'ucp worker ends' err.log
    exits 0 keel-run $option python3 -c 'import ctypes, sys
ctypes.CDLL(sys.argv[1])
print(open("/proc/self/maps").read())' "$path"
    has /keel/ucx/libucp.so out.log
  done
  # Loading Keel early would choose libibverbs and the C++ library for the whole process.
  exits 0 keel-run sh -c 'echo "audit: $LD_AUDIT"; cat /proc/$$/maps'
  if grep -q '^audit: /' out.log; then lacks 'libkeel\.so|libibverbs|libstdc' out.log; fi
}

warns_if_keel_is_unused() {
  need ucx_info
  exits 0 keel-run keel-run true
  [[ $(grep -c 'did not use Keel' err.log) == 1 ]] || fail "there is not exactly one warning"
  TMPDIR=/missing exits 1 keel-run false
  has '^keel-run: warning: false did not use Keel' err.log
  exits 0 keel-run --quiet true
  lacks . err.log
  TMPDIR=tmp exits 0 keel-run sh -c 'cd / && ucx_info -w -u t'
  has 'ucp worker ends' err.log
  lacks keel-run: err.log

  # A launcher whose ranks are all elsewhere leaves the warning to them.
  ln -s "$(command -v env)" srun
  exits 0 keel-run sh -c './srun true'
  lacks . err.log
  exits 0 keel-run ./srun PMI_RANK=1 true
  has 'did not use Keel' err.log
}

# Makes a tree with a copy of the tool, and links to the libraries.
copy_to() {
  mkdir -p "$1/bin"
  cp "$build/bin/keel-run" "$1/bin"
  ln -s "$build/lib" "$1/lib"
}

works_at_odd_paths_or_says_why_not() {
  local path
  path="$PWD/ü;,'=(&*#"
  copy_to "$path"
  ln -s "$path/bin/keel-run" 'a link'
  need ucx_info
  exits 0 './a link' ucx_info -w -u t
  has 'ucp worker ends' err.log
  for path in 'a b' a:b 'a$LIB' 'a"b'; do
    copy_to "$path"
    exits 125 "$path/bin/keel-run" true
    has 'move Keel to a path' err.log
  done
}

refuses_bad_usage() {
  exits 125 keel-run
  has 'name the command' err.log
  exits 125 keel-run --other true
  has 'no option --other' err.log
  exits 125 sh -c 'keel-run --help >/dev/full'
  has 'cannot write' err.log

  mkdir -p bare/bin bare/lib/keel
  cp "$build/bin/keel-run" bare/bin
  exits 125 bare/bin/keel-run true
  has 'cannot find' err.log
  cp "$build/lib/keel/libkeel-run-check.so" bare/lib/keel
  exits 125 bare/bin/keel-run true
  has KEEL_WITH_UCP err.log
  exits 125 bare/bin/keel-run --ofi true
  has KEEL_WITH_OFI err.log
}

"$1"

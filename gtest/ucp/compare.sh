#!/usr/bin/env bash
# Runs the same scenarios on the real UCX and on the drop-in, and compares their transcripts.
# usage: compare.sh PROGRAM DROP_IN shm|tcp [PREFIX]
set -euo pipefail

program=$1 drop_in=$2
shift 2
# UCX logs to standard output unless told otherwise.
export UCX_LOG_FILE=stderr
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

failed=0
# check LIBRARY FIRST_LINE [VARIABLE=VALUE] COMMAND...
check() {
  local library=$1 first_line=$2
  shift 2
  if ! env "$@" >"$folder/$library" 2>"$folder/$library.log"; then
    echo "Scenarios failed on $library. Its log ends:"
    tail -n 30 "$folder/$library.log"
    failed=1
  fi
  if [[ $(head -n 1 "$folder/$library") != "$first_line"* ]]; then
    echo "The run on $library used another library: $(head -n 1 "$folder/$library")"
    failed=1
  fi
  tail -n +2 "$folder/$library" >"$folder/$library.transcript"
}

check UCX "UCX 1." "$program" "$@"
check Keel "Keel 1.22.0" "LD_PRELOAD=$drop_in" "$program" "$@"
diff --unified --show-function-line='^[a-z]' --label UCX --label Keel \
  "$folder/UCX.transcript" "$folder/Keel.transcript" || failed=1
echo "Compared $(wc -l <"$folder/UCX.transcript") lines with $(head -n 1 "$folder/UCX")."
exit "$failed"

# The measurements of contrib/check-device, which provides fail, $build, $scratch and $rounds, and
# ends $server if that is left running.
# shellcheck shell=bash disable=SC2154

readonly run_seconds=0.3 longest_run_seconds=120
readonly window=32 # keel-perf's default

# Each entry has a perftest program, a size, and the keel-perf runs (TEST:BUFFERS) to compare with
# it.
readonly comparisons=(
  'ib_send_lat 8 tag-lat:plain'
  'ib_write_bw 1048576 put-bw:region put-bw:plain'
  'ib_read_bw 1048576 get-bw:region tag-bw:region tag-bw:plain'
)

# Sets $cpus to the first two that this process may use.
choose_cpus() {
  local range ranges
  cpus=()
  IFS=, read -ra ranges < <(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
  for range in "${ranges[@]}"; do
    mapfile -t -O ${#cpus[@]} cpus < <(seq "${range%-*}" "${range#*-}")
  done
  ((${#cpus[@]} >= 2)) || fail "measuring needs two processors"
}

# Makes both sides of both programs use the NIC port that Keel chooses on the first CPU.
choose_port() {
  local info line
  info=$(taskset -c "${cpus[0]}" "$build/bin/keel-info")
  line=$(grep -A 1 '^  ib ' <<<"$info" | tail -n 1)
  [[ $line =~ ^\ +([^ ]+):([0-9]+)\ +usable:\ (.*MTU\ ([0-9]+).*) ]] || fail "no port in '$line'"
  export KEEL_IB_DEVICES=${BASH_REMATCH[1]}:${BASH_REMATCH[2]} KEEL_IB_MTU=${BASH_REMATCH[4]}
  port_options=(-d "${BASH_REMATCH[1]}" -i "${BASH_REMATCH[2]}" -m "$KEEL_IB_MTU")
  printf '\nLoopback on %s (%s), processors %s and %s\n' "$KEEL_IB_DEVICES" "${BASH_REMATCH[3]}" \
    "${cpus[@]:0:2}"
  if [[ $line =~ GID\ index\ ([0-9]+) ]]; then
    export KEEL_IB_GID_INDEX=${BASH_REMATCH[1]}
    port_options+=(-x "$KEEL_IB_GID_INDEX")
  fi
  if [[ $info =~ KEEL_IB_SERVICE_LEVEL=([1-9][0-9]*) ]]; then port_options+=(-S "${BASH_REMATCH[1]}"); fi
  if [[ $info =~ KEEL_IB_TRAFFIC_CLASS=([1-9][0-9]*) ]]; then port_options+=("--tclass=${BASH_REMATCH[1]}"); fi
}

# run_keel TEST:BUFFERS SIZE ITERATIONS KEY sets $figure.
run_keel() {
  local json
  json=$(timeout $longest_run_seconds "$build/bin/keel-perf" "${1%:*}" --buffers "${1#*:}" --json \
    --transport ib --size "$2" --iters "$3" --cpus "${cpus[0]},${cpus[1]}") ||
    fail "keel-perf ${1%:*} has failed"
  [[ $json =~ \"$4\":([0-9.e+-]+) ]] || fail "keel-perf has given no $4: $json"
  figure=${BASH_REMATCH[1]}
}

# has_socket PORT STATE, where STATE is a pattern for the TCP state in /proc/net. 0A means
# listening.
has_socket() { grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [^ ]+ $2 " /proc/net/tcp{,6}; }

# run_perftest PROGRAM SIZE ITERATIONS sets $figure.
run_perftest() {
  local port=18515 options=(--output=latency)
  while has_socket $port ..; do ((++port)); done
  if [[ $1 == *_bw ]]; then options=(--output=bandwidth --noPeak -t "$window"); fi
  local command=(timeout "$longest_run_seconds" "$1" "${port_options[@]}" "${options[@]}" -F -s "$2"
    -n "$3" -p "$port")
  taskset -c "${cpus[1]}" "${command[@]}" >"$scratch/server" 2>&1 &
  server=$!
  until has_socket $port 0A; do
    kill -0 "$server" 2>/dev/null || fail "$1 does not start: $(<"$scratch/server")"
    sleep 0.05
  done
  taskset -c "${cpus[0]}" "${command[@]}" 127.0.0.1 >"$scratch/client" 2>&1 ||
    fail "$1 has failed: $(cat "$scratch/client" "$scratch/server")"
  wait "$server" || fail "the server of $1 has failed: $(<"$scratch/server")"
  server=
  figure=$(awk 'NF == 1 && $1 + 0 > 0 { print $1 }' "$scratch/client")
  [[ -n $figure ]] || fail "$1 has given no figure: $(<"$scratch/client")"
}

# Sets $iterations for TEST:BUFFERS and SIZE, since a device may be a thousand times as fast as another.
calibrate() {
  run_keel "$1" "$2" $((window / 2)) latency_us
  iterations=$(awk -v us="$figure" -v seconds=$run_seconds -v least=$window \
    'BEGIN { count = seconds * 1e6 / us; printf "%d", (count < least ? least : count) }')
}

# Reads lines of Keel's figure and perftest's, and prints their medians and Keel's lead.
summarise() {
  awk -v unit="$1" '
    function median(values,  i, j, kept) {
      for (i = 2; i <= NR; i++) {
        for (j = i; j > 1 && values[j - 1] > values[j]; j--) {
          kept = values[j]; values[j] = values[j - 1]; values[j - 1] = kept
        }
      }
      return (values[int((NR + 1) / 2)] + values[int(NR / 2) + 1]) / 2
    }
    { keel[NR] = $1 + 0; other[NR] = $2 + 0; lead[NR] = unit == "us" ? $2 / $1 : $1 / $2 }
    END {
      printf "%-5s %10.2f %10.2f %6.2f", unit, median(keel), median(other), median(lead)
      printf " (%.2f-%.2f)\n", lead[1], lead[NR]
    }'
}

# compare PROGRAM SIZE TEST:BUFFERS...
compare() {
  local program=$1 size=$2 key=bandwidth_mib_s unit=MiB/s round row other
  shift 2
  if [[ $program == *_lat ]]; then key=latency_us unit=us; fi
  command -v "$program" >/dev/null || fail "there is no $program; install the package perftest"
  calibrate "$1" "$size"
  for ((round = 0; round < rounds; round++)); do
    run_perftest "$program" "$size" "$iterations"
    other=$figure
    for row in "$@"; do
      run_keel "$row" "$size" "$iterations" $key
      echo "$figure $other" >>"$scratch/$row"
    done
  done
  for row in "$@"; do
    printf '%-8s %-7s %-12s %8s ' "${row%:*}" "${row#*:}" "$program" "$size"
    summarise $unit <"$scratch/$row"
  done
}

compare_speed() {
  local comparison words
  choose_cpus
  choose_port
  echo "Medians of $rounds alternating rounds; a lead above 1 means that Keel is better."
  printf '%-8s %-7s %-12s %8s %-5s %10s %10s %6s (range)\n' test buffers beside bytes unit Keel perftest lead
  for comparison in "${comparisons[@]}"; do
    read -ra words <<<"$comparison"
    compare "${words[@]}"
  done
}

#!/usr/bin/env bash
# Runs UCX's model of a storage client and server on the drop-in, with its data checks on.
# Usage: io_demo.sh BUILD_DIRECTORY CASE shm|tcp
# shellcheck source=gtest/clients/common.sh
source "$(dirname "$0")/common.sh"
need io_demo
use_transport "$2"

port=1337
options=(-p "$port" -q -d 64:262144 -k 65536 -P 0.05)
# io_demo's periodic report, once it has moved data.
report='total:[1-9]'
trouble='ERROR|detected error|timeout waiting|reconnecting'

# start_server NAME OPTION... and start_client NAME OPTION... set $server and $client.
start_server() {
  keel-run io_demo "${options[@]}" "${@:2}" &>"$1.log" &
  server=$!
  await $server is_listening $port
}

start_client() {
  keel-run io_demo "${options[@]}" -o read,write -w 16 -t 120 -y 0.05 "${@:2}" 127.0.0.1 &>"$1.log" &
  client=$!
}

finish() { wait "$1" || fail "io_demo exited with $?"; }
stop_server() { kill -INT "$server" && finish "$server"; }

# A client counts the signal as a failure.
stop_client() {
  kill -INT "$client"
  wait "$client" || has "Client exit with status 'run-time terminated by signal'" client.log
}

# reports_after TEXT LOG is true if data has moved since the last line with that text.
reports_after() {
  awk -v text="$1" -v report="$report" \
    '$0 ~ text { seen = 1; moved = 0 } $0 ~ report { moved = seen } END { exit !moved }' "$2"
}

connected_twice() { (($(grep -c 'Connected to' client.log) >= 2)); }

# transfer NAME OPTION... runs a client to its end, which must see no trouble.
transfer() {
  start_client "$1" -i 400 -c 1 "${@:2}"
  finish $client
  has "Client exit with status 'OK'" "$1.log"
  lacks "$trouble" "$1.log"
  [[ $(grep -c 'Connected to' "$1.log") == 1 ]] || fail "the client connected more than once"
  keel_carried 10000000 "$1.log"
}

# With tags, and then with active messages.
moves_data() {
  local flag
  for flag in '' -A; do
    start_server "server$flag" $flag
    transfer "client$flag" $flag
    stop_server
    keel_carried 10000000 "server$flag.log"
  done
}

outlives_a_killed_server() {
  start_server killed
  start_client client -i 0 -c inf
  await $client reports_after 'Connected to' client.log
  kill -KILL $server
  await $client grep -q 'disconnecting' client.log
  await $client eval "! is_listening $port"
  start_server server
  await $client connected_twice
  await $client reports_after 'Connected to' client.log
  stop_client
  stop_server
  keel_carried 1 server.log
  keel_carried 1 client.log
}

outlives_a_killed_client() {
  start_server server
  start_client killed -i 0
  await $client reports_after 'Connected to' killed.log
  kill -KILL $client
  await $server grep -q 'disconnecting' server.log
  transfer client
  stop_server
  keel_carried 10000000 server.log
}

# A firewall answers one segment in 50 with a reset, once a connection has carried data.
never_notices_resets() {
  nft 'table inet probe { chain c { reject; }; }' 2>/dev/null || lack nft
  start_server server
  start_client client -i 0 -c 1
  await $client reports_after 'Connected to' client.log
  nft 'table inet resets { chain c { type filter hook input priority 0;
    tcp flags & (syn | fin | rst) == 0 numgen inc mod 50 == 49 reject with tcp reset; }; }'
  await $client has_rejoined_often
  nft delete table inet resets
  await $client reports_after 'has joined' client.log
  lacks "$trouble|disconnecting" client.log server.log
  stop_client
  stop_server
  keel_carried 1 client.log server.log
}

has_rejoined_often() { (($(grep -c 'has joined' client.log) >= 20)); }

"$1"

#!/usr/bin/env bash
# Runs every UCP test of ucx_perftest on the drop-in, for a few iterations.
# Usage: perftest.sh BUILD_DIRECTORY shm|tcp
# shellcheck source=gtest/clients/common.sh
source "$(dirname "$0")/common.sh"
need ucx_perftest
use_transport "$1"

# ucx_perftest misreads the row after one that ends with a flag.
row() { echo "$1_$2${3-} ${*:3} -t $1 -s $2 -n 10 -w 2"; }
{
  for test in tag_{,sync_}{lat,bw} ucp_am_{lat,bw} stream_{lat,bw} ucp_put_{lat,bw} ucp_get; do
    for size in 8 1048576; do row "$test" $size; done
  done
  for test in ucp_{add,fadd,swap,cswap}; do
    for size in 4 8; do row "$test" $size; done
  done
  row tag_bw 16,70000,48 -D iov,iov
  row tag_lat 65536 -U
  row tag_lat 65536 -e
  row tag_lat 8 -I -E sleep
  row stream_bw 65536 -r recv_data
} >rows

keel-run ucx_perftest -p 13337 -b rows &>server.log &
server=$!
await $server is_listening 13337
keel-run ucx_perftest -p 13337 -b rows -f -v 127.0.0.1 &>client.log || fail "the client exited with $?"
wait $server || fail "the server exited with $?"

# Each row has a result, and a worker of its own.
[[ $(grep -cE '(^|,) *10,' client.log) == $(wc -l <rows) ]] || fail "some rows have no result"
(($(grep -c 'ucp worker ends: .*[1-9]' client.log) >= $(wc -l <rows))) || fail "some rows did not use Keel"
keel_carried 100000000 server.log client.log

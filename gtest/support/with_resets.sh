#!/usr/bin/env bash
# Runs a command in a network of its own, in which a firewall answers one in 50 of Keel's TCP
# segments with a reset. It fails unless the command succeeds and has reconnected often.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

if [[ ${1-} != --inside ]]; then
  isolate=(unshare --net)
  ((EUID == 0)) || isolate+=(--map-root-user)
  if ! "${isolate[@]}" nft 'table inet probe { chain c { reject; }; }' 2>/dev/null; then
    echo "This needs a network namespace and nft."
    if [[ -v CI ]]; then exit 1; else exit 77; fi
  fi
  exec "${isolate[@]}" "$0" --inside "$@"
fi
shift

ip link set lo up
# The ports tell Keel's connections from a launcher's.
export KEEL_TCP_PORTS=7000-7015 KEEL_TRANSPORTS=tcp KEEL_LOG_LEVEL=info
sometimes='tcp flags & (syn | fin | rst) == 0 numgen inc mod 50 == 49 reject with tcp reset'
nft "table inet resets { chain c { type filter hook input priority 0;
  tcp dport $KEEL_TCP_PORTS $sometimes; tcp sport $KEEL_TCP_PORTS $sometimes; }; }"

log=$(mktemp)
trap 'rm -f "$log"' EXIT
"$@" 2>"$log" || { tail -n 50 "$log" >&2 && exit 1; }
joins=$(grep -c 'has joined' "$log" || true)
echo "$joins lanes have joined." >&2
((joins >= 10))

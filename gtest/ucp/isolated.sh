#!/usr/bin/env bash
# Runs a command in a network of its own that has only loopback, because UCX listens on every address.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

isolate=(unshare --net)
((EUID == 0)) || isolate+=(--map-root-user)
if ! "${isolate[@]}" ip link set lo up 2>/dev/null; then
  echo "This needs a network namespace and ip."
  if [[ -v CI ]]; then exit 1; else exit 77; fi
fi
exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"

#!/usr/bin/env bash
# Checks that the drop-in exports each function of UCP and two of libucs, unversioned, and no more.
# usage: exports.sh DROP_IN INCLUDE_DIRECTORY
set -euo pipefail
export LC_ALL=C

drop_in=$1 api=$2/ucp/api
# The functions of UCX 1.22 that the headers of 1.13 lack.
newer=(ucp_dt_query ucp_memh_buffer_release ucp_memh_pack ucp_rkey_compare)
# Clients such as UCXX call these without linking to libucs.
services=(ucs_log_dispatch ucs_status_string)

# A declaration starts in the first column, unlike a call or a comment.
declared() {
  grep -hvE '^(static|typedef|#)' "$api/ucp.h" "$api/ucp_compat.h" |
    grep -oP '^([a-z][\w ]*[ *])?\Kucp_\w+(?=\()'
  printf '%s\n' "${newer[@]}" "${services[@]}"
}

readelf --dynamic "$drop_in" | grep -F 'Library soname: [libucp.so.0]'
diff --unified --label declared --label exported <(declared | sort -u) \
  <(nm --dynamic --defined-only --format=posix "$drop_in" | cut -d ' ' -f 1 | sort)

#!/bin/sh
# Stands in for ssh: runs a command on the node that other_nodes.sh has made, with a fresh
# environment, its own host name, and a temporary directory that the first node does not share.
# Usage: remote_shell.sh [OPTION...] HOST COMMAND...
while [ "${1#-}" != "$1" ]; do shift; done
shift
# shellcheck disable=SC2016 # The inner shell expands these.
exec env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$TMPDIR" \
  nsenter --net="$TMPDIR/../second-node" unshare --uts --mount sh -c \
  'hostname second && mount -t tmpfs none "$TMPDIR" && cd / && exec sh -c "$*"' sh "$@"

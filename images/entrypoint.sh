#!/bin/sh
# Runs `din`. Numba reads a cache only from a folder that it can write, and in a pod that is only /tmp.
set -e
export NUMBA_CACHE_DIR=/tmp/numba
[ -d $NUMBA_CACHE_DIR ] || cp -R /opt/din/numba $NUMBA_CACHE_DIR
exec din "$@"

#!/bin/sh
# Runs `din`. Numba reads a cache only from a folder that it can write, and in a pod that is only /tmp.
set -e
export NUMBA_CACHE_DIR=/tmp/numba
[ -d $NUMBA_CACHE_DIR ] || cp -R /opt/din/numba $NUMBA_CACHE_DIR
export TRITON_CACHE_DIR="${TRITON_CACHE_DIR:-/tmp/triton}"
# Some clusters mount NVIDIA's driver here and tell the linker nothing.
[ ! -d /usr/local/nvidia/lib64 ] || export LD_LIBRARY_PATH="/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec din "$@"

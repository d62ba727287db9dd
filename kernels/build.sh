#!/bin/sh
# Rebuilds the compiled kernels, beside this script or in the folder given.
set -eu
out=$(realpath "${1:-$(dirname "$0")}")
cd "$(dirname "$0")"

# Without fused multiply-adds, results equal the host's bit for bit.
flags="-O2 -ffp-contract=off -fno-unroll-loops"
. ./compile.sh

bundle kernels.c amdgpu.bundle
bundle host_calls.c host_calls.bundle
ptx kernels.c kernels.ptx
bundle transfer.c transfer.bundle
ptx transfer.c transfer.ptx

#!/bin/sh
# Rebuilds the workloads' compiled kernels, beside this script or in the folder given.
set -eu
out=$(realpath "${1:-$(dirname "$0")}")
cd "$(dirname "$0")"

# Only the source says which multiply-adds are fused, so every driver's build gives the same bits.
flags="-O3 -ffp-contract=on -fno-strict-aliasing -fno-slp-vectorize -I../../kernels"
. ../../kernels/compile.sh

bundle workloads.c workloads.bundle
ptx workloads.c workloads.ptx

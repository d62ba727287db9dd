#!/bin/sh
# Assembles the trap handler, beside this script or in the folder given. Needs Debian's llvm-22.
set -eu
here=$(dirname "$0")
for target in gfx900 gfx942 gfx1010 gfx1030 gfx1100 gfx1200; do
    llvm-mc-22 -triple=amdgcn-amd-amdhsa -mcpu=$target -filetype=obj "$here/handler.s" |
        llvm-objcopy-22 -O binary --only-section=.text - "${1:-$here}/$target.bin"
done

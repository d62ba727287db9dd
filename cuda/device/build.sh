#!/bin/sh
# Rebuilds the PTX, beside its sources or in the folder given. Needs Debian's clang-22.
set -eu
out=${1:+$(realpath "$1")}
cd "$(dirname "$0")"
for name in processor ../tests/language; do
    clang-22 -x cuda -std=c++20 -O2 -Wall -Wextra -Werror -fno-ident -fno-strict-aliasing -fno-jump-tables \
        --cuda-device-only --cuda-gpu-arch=sm_70 --cuda-feature=+ptx70 -nocudainc -nocudalib \
        --cuda-path=/nonexistent -fno-verbose-asm -S $name.cu \
        -o "${out:-$(dirname $name)}/${name##*/}.ptx"
done

# How the committed kernels are compiled. The build.sh that reads this has set `out` and `flags`.
# Needs Debian's clang-22, clang-tools-22, lld-22 and llvm-22.
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
flags="-std=c23 -Wall -Wextra -Werror -fno-ident -nogpulib $flags"

# The first line covers every GPU from gfx900 to gfx1201. The second is for the comparisons with
# ROCm releases that predate generic targets.
amd_targets="
    gfx9-generic gfx908 gfx90a gfx9-4-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic
    gfx942 gfx1030 gfx1100 gfx1151 gfx1201"

# Compiles a source for every AMD target, into one file.
bundle() {
    ids=host-x86_64-unknown-linux-gnu-
    inputs=--input=/dev/null
    for target in $amd_targets; do
        case $target in *-generic) version=6 ;; *) version=5 ;; esac
        clang-22 $flags --target=amdgcn-amd-amdhsa -mcpu="$target" -mcode-object-version=$version \
            -mllvm -amdgpu-atomic-optimizer-strategy=None -c "$1" -o "$work/kernels.o"
        ld.lld-22 -shared --no-undefined "$work/kernels.o" -o "$work/$target"
        # The linker signs its work, which would make the output differ between its patch releases.
        llvm-objcopy-22 --remove-section=.comment "$work/$target"
        ids=$ids,hipv4-amdgcn-amd-amdhsa--$target
        inputs="$inputs --input=$work/$target"
    done
    clang-offload-bundler-22 --type=o --compress --compression-level=19 --bundle-align=8 \
        --targets="$ids" $inputs --output="$out/$2"
}

# One file serves every NVIDIA GPU from Volta on: the driver compiles it when it is loaded.
ptx() {
    clang-22 $flags --target=nvptx64-nvidia-cuda -march=sm_70 -Xclang -target-feature -Xclang +ptx70 \
        --cuda-path=/nonexistent -fno-verbose-asm -S "$1" -o "$out/$2"
}

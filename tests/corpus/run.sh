#!/bin/bash
# Gathers the corpus into FOLDER, unless that exists, and takes these steps: check, time, beside.
#
#   tests/corpus/run.sh FOLDER [STEP...]
#
# It needs a Hopper GPU, CUDA 13's nvcc, and a python3 with PyTorch, Triton and CuPy. CORPUS may name
# a cuda-corpus that is already built.
set -uo pipefail
here=$(dirname "$0")
folder=${1:?name a folder for the corpus}
shift
[ $# -gt 0 ] || set -- check time beside
if [ -z "${CORPUS:-}" ]; then
    cargo build --release -p cuda-corpus || exit
    CORPUS=${CARGO_TARGET_DIR:-$here/../../target}/release/cuda-corpus
fi

failed=0
if [ ! -e "$folder" ]; then
    # Only a whole corpus gets the folder's name, so that no later run passes on a part.
    part=$(mktemp -d "${folder%/}.XXXX")
    python3 -B "$here/gather" "$part/corpus" && mv "$part/corpus" "$folder" || exit
    rmdir "$part"
fi
for step; do
    case $step in
    # A process for each folder, since one faulting kernel ends all CUDA work in its process.
    check) printf '%s\0' "$folder"/* | xargs -0 -n1 -P0 timeout 120 "$CORPUS" check ;;
    time) timeout 120 "$CORPUS" time "$folder"/* ;;
    beside)
        cublas=$(python3 -c 'import nvidia; print(nvidia.__path__[0])')/cu13/lib
        LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cublas \
            timeout 120 "$CORPUS" beside python3 "$here/beside.py"
        ;;
    *) echo "there is no step '$step'" >&2 && false ;;
    esac || failed=1
done
exit $failed

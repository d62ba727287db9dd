#!/bin/sh
# Runs the end-to-end suite on an AMD GPU that an installed emulator provides, such as rocjitsu:
#
#     tests/emulate.sh rocjitsu --config gfx942_cdna3_kmd.json --
#
# The arguments are the command that each test program is appended to. TEST_ARGS holds options for
# the tests themselves, such as a name or `--skip NAME`.
#
# The July 2026 rocjitsu has two faults that also show under AMD's own runtime. It needs
# `--skip partial_workgroups_run_no_extra_work_items`, and on gfx11 and gfx12 also
# `--skip grid_3d_with_y_and_z_work_item_ids`. It has no s_trap and raises no page fault.
#
# It also needs `--skip data_path::`, though most of those tests pass in a process of their own. It
# takes the last value of a reused doorbell for a new copy queue's write pointer, lets waiting queues
# starve a running kernel, imports memory only at its own address and exports no dma-buf of ours.
set -eu
[ $# -gt 0 ] || { echo "usage: $0 EMULATOR [ARGUMENT...]" >&2; exit 2; }
runner=$(printf "'''%s'''," "$@")
run() {
    cargo test --manifest-path "$(dirname "$0")/../Cargo.toml" \
        --config "target.'cfg(unix)'.runner = [$runner]" "$@" --test-threads=1 ${TEST_ARGS:-}
}
run -p aql-kfd --test driver -- --ignored
export AQL_TEST_AGENT=amd AQL_TEST_LAUNCHES="${AQL_TEST_LAUNCHES:-2000}"
run -p aql --test suite -- --skip simulated:: --skip cpu::

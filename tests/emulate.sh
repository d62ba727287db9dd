#!/bin/sh
# Runs the end-to-end suite on an AMD GPU that an installed emulator provides, such as rocjitsu:
#
#     tests/emulate.sh rocjitsu --config gfx942_cdna3_kmd.json --
#
# The arguments are the command that each test program is appended to. TEST_ARGS holds options for
# the tests themselves, such as a name or `--skip NAME`.
#
# docs/testing.md lists what the July 2026 rocjitsu cannot run, and why.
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

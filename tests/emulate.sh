#!/bin/sh
# Runs the end-to-end suite on an AMD GPU that an installed emulator provides, such as rocjitsu:
#
#     tests/emulate.sh rocjitsu --config gfx942_cdna3_kmd.json --
#
# The arguments are the command that the test program is appended to. TEST_ARGS chooses tests, by
# name or with `--skip NAME`; docs/testing.md lists those that rocjitsu cannot run. Each test gets a
# process of its own, and TEST_SECONDS to finish in.
set -eu
[ $# -gt 0 ] || { echo "usage: $0 EMULATOR [ARGUMENT...]" >&2; exit 2; }
suite=$(cargo test --manifest-path "$(dirname "$0")/../Cargo.toml" --test suite --no-run 2>&1 |
    tee -a /dev/stderr | sed -n 's/.*Executable .*(\(.*\))$/\1/p')
export AQL_TEST_AGENT=amd AQL_TEST_LAUNCHES="${AQL_TEST_LAUNCHES:-2000}"

passed=0 failed=0
tests=$("$suite" --list --skip simulated:: --skip stand_in:: --skip cpu:: ${TEST_ARGS:-} | sed -n 's/: test$//p')
for test in $tests; do
    if output=$(timeout "${TEST_SECONDS:-120}" "$@" "$suite" --include-ignored --exact "$test" 2>&1); then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        printf 'FAILED %s\n%s\n' "$test" "$output"
    fi
done
echo "$passed passed, $failed failed"
[ "$failed" = 0 ] && [ "$passed" -gt 0 ]

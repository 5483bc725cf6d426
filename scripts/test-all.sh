#!/usr/bin/env bash
# Runs CI's checks. Most tests spend much of their time waiting, so the checks that only
# compute run beside them at a low priority. Each one's output is shown when all have ended.
set -euo pipefail
source "$(dirname "$0")/common.sh"

logs=$(mktemp -d)
readonly logs

timed() {
    local start=$SECONDS outcome=passed
    make --no-print-directory --assume-old=test-tools --assume-old=test-build "$@" || outcome=FAILED
    printf '%-20s %s %5d s\n' "$1" "$outcome" $((SECONDS - start)) >>"$logs/summary"
}

# In a process group of its own, so that an interrupt can end all of it.
beside() {
    set -m
    {
        renice -n 15 -p $BASHPID >/dev/null
        timed "$@" &>"$logs/$1.log"
    } </dev/null &
    set +m
}

clean_up() {
    local job
    for job in $(jobs -p); do kill -- "-$job" 2>/dev/null || true; done
    rm -rf "$logs"
}
trap clean_up EXIT

make --no-print-directory test-build MORE_GROUPS=images
beside sanitize-build
sanitize_build=$!
beside lint
timed test-unit
timed test-e2e PYTEST_ARGS=--part=rest
wait "$sanitize_build"
timed test-sanitize
wait

tail -n +1 "$logs"/*.log
echo
cat "$logs/summary"
! grep -q FAILED "$logs/summary" || die "some checks failed"
say "Every check passed in $SECONDS s."

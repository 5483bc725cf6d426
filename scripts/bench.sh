#!/usr/bin/env bash
# Usage: bench.sh [--short]
# Runs each benchmark in turn. --short is too short to measure anything: it checks that they still
# get right answers.
set -euo pipefail
source "$(dirname "$0")/common.sh"

# Each benchmark, and its short form.
readonly benchmarks=(
    "bench --peers hutch --seconds 0.3 --image-mb 8 --chart /dev/null"
    "timeline --runs 2"
    "growth --runs 1 --sandboxes 1"
    "sandboxes --sandboxes 3"
    "commands --commands 20 --transfer-mb 8"
    "contexts --cells 20 --branches 1 --sandboxes 3"
    "gvisor --samples 1 --seconds 0 --workloads python"
    "wasm --seconds 0.3 --function-only"
    "agents --runs 2"
    "model_service --turns 50 --exits 2 --sandboxes 5"
    "e2b --cycles 3"
    "sandboxfusion --programs 100 --compared 20 --clients 8"
)

failed=()
for row in "${benchmarks[@]}"; do
    read -ra words <<<"$row"
    [[ ${1:-} == --short ]] || words=("${words[0]}")
    "$tools/venv/bin/python" "bench/${words[0]}.py" "${words[@]:1}" || failed+=("${words[0]}")
done
((${#failed[@]} == 0)) || die "these benchmarks failed: ${failed[*]}"

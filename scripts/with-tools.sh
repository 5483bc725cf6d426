#!/usr/bin/env bash
# Runs a command in the checkout, with whatever set-up installed on PATH.
set -euo pipefail
source "$(dirname "$0")/common.sh"
exec "$@"

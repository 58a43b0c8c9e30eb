#!/usr/bin/env bash
# Measures the release binary against its targets. Name groups to run only those.
# ANIMUS_BIN names another binary to measure.
set -euo pipefail
cd "$(dirname "$0")/.."
if (($# == 0)) || [[ " $* " == *" call "* || " $* " == *" upstream "* ]]; then
    npm ci --prefix benches --no-audit --no-fund >&2
fi
cargo bench --locked --bench ratios -- "$@"

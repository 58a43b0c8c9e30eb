#!/usr/bin/env bash
# Measures the release binary against its targets. Name groups to run only those.
set -euo pipefail
cd "$(dirname "$0")/.."
npm ci --prefix benches --no-audit --no-fund >&2
cargo bench --locked --bench ratios -- "$@"

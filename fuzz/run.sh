#!/usr/bin/env bash
# Fuzzes the named targets, or all, for FUZZ_SECS (300) each. Needs `cargo install cargo-fuzz`.
set -euo pipefail
cd "$(dirname "$0")"
(($# > 0)) || set -- actor runtime_contract schema_mapper
# The same dependencies as the binary has.
cp ../Cargo.lock .
for target in "$@"; do
    mkdir -p "corpus/$target"
    # The crate forbids unsafe code, so no sanitizer is needed, and stable Rust will do.
    cargo fuzz run --sanitizer none --codegen-units 16 "$target" "corpus/$target" "seeds/$target" -- \
        -dict=words.dict -timeout=10 -max_total_time="${FUZZ_SECS:-300}"
done

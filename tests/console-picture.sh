#!/bin/sh
# Makes the picture of the console in the manual again. It needs what the browser test needs.
set -eu
cd "$(dirname "$0")/.."
SCREENSHOTS=$(mktemp -d)
export SCREENSHOTS
trap 'rm -r "$SCREENSHOTS"' EXIT
cargo test "$@" --test it -- --ignored a_person_signs_in_decides_and_connects_in_a_browser
cp "$SCREENSHOTS/held-1100.png" docs/guides/console.png

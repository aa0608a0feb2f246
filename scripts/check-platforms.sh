#!/usr/bin/env bash
# Checks our Rust for other platforms, as far as can be done without their SDKs: nothing is linked.
# Usage: check-platforms.sh TARGET...
set -euo pipefail

# These two compile C in their build scripts. Cargo skips a script whose answer it is given.
ring_version=$(cargo pkgid ring | sed 's/.*@//; s/\./_/g')
options=()
for target in "$@"; do
  options+=(--target "$target")
  for library in "ring_core_${ring_version}_" mimalloc; do
    options+=(--config "target.$target.$library.rustc-link-lib=[]")
  done
done

# The stable ABI needs no interpreter of that platform's.
unset PYO3_PYTHON
PYO3_NO_PYTHON=1 cargo clippy --locked "${options[@]}" \
  --package llmload-core --package llmload-sim --package llmload-binding -- -D warnings

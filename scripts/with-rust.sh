#!/usr/bin/env bash
# Runs a command with a Rust that can compile for the targets. Usage: with-rust.sh 'TARGET...' COMMAND...
# If the machine's Rust cannot, another goes into $LLMLOAD_CACHE. The machine's is never changed.
set -euo pipefail
read -ra targets <<<"$1"
shift

# conda-forge has this version's standard library for all of these.
version=1.94.0
all_targets=(x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-pc-windows-msvc)
home=$LLMLOAD_CACHE/rust-$version

has_targets() {
  for target in "${targets[@]}"; do
    [ -d "$(rustc --print target-libdir --target "$target" 2>/dev/null)" ] || return 1
  done
}

from_rustup() {
  command -v rustup >/dev/null &&
    RUSTUP_HOME=$home/rustup rustup --quiet toolchain install "$version" --no-self-update \
      --profile minimal --component clippy "${all_targets[@]/#/--target=}" &&
    ln -s "$home"/rustup/toolchains/*/bin "$home/bin"
}

# Its dependencies would be a second C compiler, which nothing here uses.
from_conda_forge() {
  local libraries=("${all_targets[@]/#/rust-std-}")
  command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --no-deps --prefix "$home/conda" --channel conda-forge \
      "rust=$version" "${libraries[@]/%/=$version}" &&
    ln -s "$home/conda/bin" "$home/bin"
}

if ! has_targets; then
  if [ ! -e "$home/bin" ]; then
    rm -rf "$home"
    mkdir -p "$home"
    echo "Installing Rust $version into $home, by rustup or else from conda-forge." >&2
    from_rustup || from_conda_forge || {
      echo "Neither rustup nor micromamba could install Rust for ${targets[*]}. Install one of them." >&2
      exit 1
    }
  fi
  export PATH=$home/bin:$PATH
fi
exec "$@"

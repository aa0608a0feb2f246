#!/usr/bin/env bash
# pip must give a working llmload from the folder, from a wheel and from a git URL. Usage: install.sh VENV_BIN
set -euo pipefail
bin=$(cd "$1" && pwd) project=$PWD scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The three builds share compiled dependencies. Link-time optimisation would only make them slow.
export CARGO_TARGET_DIR=$project/target/install CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0
unset PYO3_PYTHON

"$bin/maturin" build --quiet --release --interpreter "$bin/python" --out "$scratch/wheel"
"$bin/python" -m venv "$scratch/venv"
cd "$scratch"
for source in "$scratch"/wheel/*.whl "$project" "git+file://$project"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/llmload sweep --demo --contexts 1k --concurrency 2 --duration 0.3 --out run >/dev/null 2>log || { cat log; exit 1; }
  venv/bin/python -c 'import llmload; assert llmload.load("run").cells.num_rows == 2; assert "/venv/" in llmload.__file__'
  grep -q polyline run/report.html
  venv/bin/python -c 'import llmload, pathlib; assert [*pathlib.Path(llmload.__file__).parent.rglob("chat.toml")]'
  echo "works when installed from $source"
  venv/bin/pip uninstall --quiet --yes llmload
  rm -r run
done

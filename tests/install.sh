#!/usr/bin/env bash
# Each way to install must give a working llmload, and a fresh environment must stay small.
# Usage: install.sh TOOLS_BIN WHEEL SDIST
set -euo pipefail
bin=$(realpath "$1") wheel=$(realpath "$2") sdist=$(realpath "$3") project=$PWD scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
limit_mb=300
export UV_CACHE_DIR=$scratch/cache UV_PYTHON=$bin/python
unset PYO3_PYTHON PYTHONPATH
cd "$scratch"

"$bin/python" "$project/tests/smoke.py" "$bin/uvx" --quiet --from "$wheel" llmload

"$bin/uv" venv --quiet venv
"$bin/uv" pip install --quiet --python venv "$wheel"
size_mb=$(du -sm venv | cut -f1)
largest=$(cd venv/lib/*/site-packages && du -sm -- * | sort -rn | sed -n 1,8p)

if tar -tzf "$sdist" | grep -E '\.(so|pyc)$|/(target|\.venv|dist)/'; then
  echo "The sdist holds these products of a build." >&2
  exit 1
fi

for source in "$wheel" "$project" "$sdist" "git+file://$project"; do
  "$bin/pip" --python venv uninstall --quiet --yes llmload
  "$bin/pip" --python venv install --quiet --no-compile "$source"
  venv/bin/llmload sweep --demo --contexts 1k --concurrency 2 --duration 0.3 --out run >/dev/null 2>log || { cat log; exit 1; }
  venv/bin/python -c 'import llmload; assert llmload.load("run").cells.num_rows == 2; assert "/venv/" in llmload.__file__'
  grep -q polyline run/report.html
  venv/bin/python -c 'import llmload, pathlib; assert [*pathlib.Path(llmload.__file__).parent.rglob("chat.toml")]'
  echo "works when installed from $source"
  rm -r run
done

echo "A fresh environment is $size_mb MB. The largest parts:"
echo "$largest"
if ((size_mb >= limit_mb)); then
  echo "It must be under $limit_mb MB." >&2
  exit 1
fi

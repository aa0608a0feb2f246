#!/usr/bin/env bash
# Sweeps a real llama.cpp server, and makes the README's card and the example report from that run.
set -euo pipefail
bin=$1
docs=$(dirname "$0")/../docs
port=18110
scratch=$(mktemp -d)

# From inside the cache, so that the launch command in the report names no folder of this machine.
(
  cd "$LLMLOAD_CACHE/models"
  PATH=$LLMLOAD_CACHE/llama/bin:$PATH exec llama-server -m smol-q8_0.gguf \
    --alias SmolLM2-135M-Instruct --port $port --threads 1 --ctx-size 8192 --parallel 8 \
    --kv-unified --metrics
) >"$scratch/server.log" 2>&1 &
server=$!
trap 'kill $server; rm -r "$scratch"' EXIT

"$bin/llmload" sweep "localhost:$port" --wait 60 --contexts 256,512,1k,2k --concurrency 1,2,4,8 \
  --max-tokens 512 --duration 8 --out "$scratch/run"
"$bin/llmload" report "$scratch/run" --out "$docs/card.png"
"$bin/llmload" report "$scratch/run" --out "$docs/example-report.md"

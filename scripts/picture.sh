#!/usr/bin/env bash
# Sweeps a real vLLM on the CPU, and makes the README's card and the example report from that run.
# Usage: picture.sh BIN
set -euo pipefail
bin=$1
docs=$(dirname "$0")/../docs
port=18110
scratch=$(mktemp -d)

# By short names, so that the launch command in the report names no folder of this machine.
(
  cd "$LLMLOAD_CACHE/models"
  export PATH=$LLMLOAD_CACHE/vllm/bin:$PATH LD_PRELOAD=$LLMLOAD_CACHE/vllm/lib/libiomp5.so
  export VLLM_CPU_OMP_THREADS_BIND=nobind OMP_NUM_THREADS=2 VLLM_CPU_KVCACHE_SPACE=2
  export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
  exec python -P -m vllm.entrypoints.launchers.api_server.entry --model SmolLM2-135M-Instruct \
    --host 127.0.0.1 --port $port --dtype bfloat16 --enforce-eager
) >"$scratch/server.log" 2>&1 &
server=$!
trap 'kill $server; wait; rm -r "$scratch"' EXIT

"$bin/llmload" sweep "127.0.0.1:$port" --wait 5m --contexts 512,1k,2k,4k --concurrency 1,2,4,8,16 \
  --max-tokens 1k --duration 20 --out "$scratch/run"
"$bin/llmload" report "$scratch/run" --out "$docs/card.png"
"$bin/llmload" report "$scratch/run" --out "$docs/example-report.md"

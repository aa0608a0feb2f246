"""The examples of `--help`. A test holds that each is accepted."""

#: For each command: what an example is for, and its command line.
EXAMPLES: dict[str, dict[str, str]] = {
    "llmload": {
        "How fast is this server?": "llmload sweep localhost:8000",
        "How many chat users can it carry?": "llmload search localhost:8000 --workload chat",
        "Did a change make it slower?": "llmload compare before after --fail-on-regression 5%",
    },
    "sweep": {
        "See the cells and the time that they would take": "llmload sweep localhost:8000 --dry-run",
        "A quick look, at six cells": (
            "llmload sweep localhost:8000 --contexts 8k,32k --concurrency 1,8,64 --duration 10s"
        ),
        "The whole matrix, each cell only until it is known to 1%": (
            "llmload sweep localhost:8000 --precision 1% --out before"
        ),
        "Go on with a sweep that was stopped": "llmload sweep --out before --resume",
    },
    "run": {
        "32 requests at once, until 1,000 are done": (
            "llmload run localhost:8000 --concurrency 32 --requests 1000 --prompt-tokens 2k"
        ),
        "Your own prompts, at three rates, against an objective": (
            "llmload run localhost:8000 --dataset prompts.jsonl --rate 1,2,4 --duration 2m "
            "--slo 'ttft.p99<2s'"
        ),
        "Replay a trace, twice as fast": "llmload run localhost:8000 --trace trace.jsonl --speed 2",
        "What one long prompt does to 16 streams": (
            "llmload run localhost:8000 --inject 8k,64k --concurrency 16"
        ),
    },
    "search": {
        "How many chat users it carries, and what each costs": (
            "llmload search localhost:8000 --workload chat --price-per-hour 2.5"
        ),
        "The most requests at once that keep your objectives": (
            "llmload search localhost:8000 --prompt-tokens 4k --slo 'ttft.p99<2s' "
            "--slo 'speed.p10>20'"
        ),
        "The most requests a second": (
            "llmload search localhost:8000 --by rate --slo 'latency.p95<10s'"
        ),
    },
    "tune": {
        "The number of slots that gives llama.cpp the most tok/s": (
            "llmload tune --serve 'llama-server -m model.gguf --port {port} -np {slots}' "
            "--vary slots=2,4,8 -- run --concurrency 8"
        ),
        "Whether vLLM carries more users with a flag, within two hours": (
            "llmload tune --serve 'vllm serve MODEL --port {port} {extra}' "
            "--vary 'extra=,--kv-cache-dtype fp8' --budget 2h --out tuned -- search --workload chat"
        ),
        "Go on with a tuning that was stopped": "llmload tune --out tuned --resume",
    },
    "report": {
        "Show a run again": "llmload report before",
        "One image to post": "llmload report before --out card.png",
        "A few lines of Markdown, for a post": "llmload report before --format brief",
        "Its cells, for a spreadsheet": "llmload report before --out cells.csv",
    },
    "analyse": {
        "Get the report of a run that was killed": "llmload analyse before",
        "Judge a run by another objective, and keep the result": (
            "llmload analyse before --slo 'ttft.p99<500ms' --out stricter"
        ),
    },
    "compare": {
        "What a change did": "llmload compare before after",
        "Fail a CI job if anything is over 5% worse, with a summary for the pull request": (
            "llmload compare before after --fail-on-regression 5% --format brief"
        ),
        "Two runs against a third, as a web page": (
            "llmload compare vllm sglang llama --out engines.html"
        ),
    },
    "import": {
        "Audit a result, and print its report": "llmload import result.json",
        "Keep it under a name, to compare with": "llmload import result.json --out theirs",
    },
    "sim": {
        "A server on port 8000, like a large model on one GPU": "llmload sim",
        "A small one, which queues and preempts": "llmload sim --max-seqs 16 --kv-tokens 64k",
        "Every fourth reply goes silent after 100 tokens": (
            "llmload sim --fault silent=100 --fault-every 4"
        ),
    },
    "selftest": {
        "Before a large load, or after the finding client_lag": "llmload selftest",
        "On the cores that the client will have, on Linux": "taskset -c 0,1 llmload selftest",
    },
    "completion": {
        "bash 4.4 or later": "llmload completion bash >> ~/.bashrc",
        "zsh, where ~/.zshrc runs compinit": "llmload completion zsh >> ~/.zshrc",
        "fish": "llmload completion fish >> ~/.config/fish/config.fish",
    },
}

"""Flags that several commands share. Their values stay text here; `settings` reads them."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]


def option(name: str, metavar: str, meaning: str, **more: Any) -> Decorator:
    return click.option(*name.split(), metavar=metavar, help=meaning, **more)


def switch(name: str, meaning: str, **more: Any) -> Decorator:
    return click.option(name, is_flag=True, help=meaning, **more)


def together(*decorators: Decorator) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


server = together(
    click.argument("url", required=False),
    option("--out", "DIR", "The run directory.  [default: a new folder under llmload-runs/]"),
    switch("--strict", "Exit 1 if any cell is suspect."),
    option("--model", "NAME", "The model, if the server has several."),
    option("--endpoint", "chat|completions", "Which API to call.  [default: chat]"),
    option("--api-key", "KEY", "Else LLMLOAD_API_KEY, else OPENAI_API_KEY."),
    option("--header headers", "'NAME: VALUE'", "An extra request header. Repeatable.", multiple=True),
    option("--extra-body", "JSON", "Extra request fields, such as '{\"temperature\": 0}'."),
    option("--timeout", "TIME", "The longest wait for a token.  [default: 5m, more for long prompts]"),
    option("--ca-cert", "FILE", "Trust this certificate or CA (PEM)."),
    switch("--insecure", "Do not check the server's certificate.", default=None),
    option("--proxy", "URL", "Go through this HTTP proxy. Proxy variables are ignored."),
    option("--seed", "N", "The seed of prompts, lengths and arrivals.  [default: 0]"),
    option("--corpus", "FILE", "Your own text, to make prompts from."),
    option("--tokenizer", "NAME|PATH", "Count tokens with this, for a server that cannot."),
    option("--context-limit", "N", "The model's context limit.  [default: discovered]"),
    option("--kv-tokens", "N", "The server's KV capacity.  [default: discovered]"),
    option("--meta", "KEY=VALUE", "Add or replace a fact in the report, such as gpu=H200. Repeatable.", multiple=True),
    option("--launch-command", "TEXT", "How the server was started. Secrets in it are redacted."),
    option("--gpu-metrics", "URL", "A DCGM exporter that watches the server's GPUs."),
    option("--gpus", "LIST", "The server's GPUs, by index or UUID.  [default: discovered]"),
    option("--price-per-hour", "PRICE", "What the server costs, for the cost per million tokens."),
    option("--workers", "N", "Client threads.  [default: one, and more when it is busy]"),
)

workload = together(
    option(
        "--prompt-tokens", "LENGTH", "1k, a range such as 100-2k, normal:MEAN,SD, lognormal:MEAN,SD.  [default: 1k]"
    ),
    option(
        "--max-tokens", "LENGTH", "The reply's length, in the same forms; a cap for a dataset or trace.  [default: 256]"
    ),
    option("--prefix-tokens", "N", "How much of each prompt is a shared prefix."),
    option("--prefix-groups", "N", "How many different prefixes there are.  [default: 1]"),
    option("--dataset", "FILE", "Prompts from ShareGPT, OpenAI batch or plain JSONL, or CSV."),
    option("--trace", "FILE", "Sizes and times from a Mooncake, Azure or BurstGPT trace."),
    option("--speed", "FACTOR", "Replay the trace this many times faster.  [default: 1]"),
    option("--start-offset", "TIME", "Skip this much of the trace, from its first row."),
    option("--trace-unit", "ms|s", "The unit of numeric timestamps.  [default: ms for Mooncake, else s]"),
    option("--block-tokens", "N", "The size of a Mooncake hash block.  [default: 512]"),
    option("--turns", "N", "Turns in a conversation, with the server's replies as history.  [default: 1]"),
    option("--turn-tokens", "N", "The size of each later synthetic turn.  [default: 64]"),
    option("--think-time", "TIME", "The pause between turns."),
    option("--arrivals", "poisson|constant|gamma", "How an open loop's requests are spaced.  [default: poisson]"),
    option("--burstiness", "CV", "For gamma: the gaps' standard deviation over their mean.  [default: 2]"),
    option("--max-in-flight", "N", "A cap on an open loop's requests."),
    option("--warmup", "TIME", "Load for this long first, left out of the figures."),
    option("--slo", "OBJECTIVE", "Such as 'ttft.p99<2s', on ttft, itl or latency. Repeatable.", multiple=True),
)

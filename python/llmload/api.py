"""The Python API."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from llmload.driving.progress import Progress
from llmload.matrix.command import SweepCommand
from llmload.store.run import Run

_Sizes = str | int | Iterable[int | str]
_Path = str | os.PathLike[str]


def sweep(
    url: str | None = None,
    *,
    out: _Path | None = None,
    contexts: _Sizes | None = None,
    prefill_contexts: _Sizes | None = None,
    concurrency: _Sizes | None = None,
    duration: float | str | None = None,
    max_tokens: int | str | None = None,
    kv_tokens: int | str | None = None,
    context_limit: int | str | None = None,
    prompts: str | None = None,
    precision: float | str | None = None,
    resume: bool = False,
    model: str | None = None,
    endpoint: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    timeout: float | str | None = None,
    ca_cert: _Path | None = None,
    insecure: bool | None = None,
    proxy: str | None = None,
    seed: int | None = None,
    corpus: _Path | None = None,
    tokenizer: _Path | None = None,
    meta: Mapping[str, str] | None = None,
    launch_command: str | None = None,
    workers: int | None = None,
    gpu_metrics: str | None = None,
    gpus: str | Iterable[int | str] | None = None,
    price_per_hour: float | None = None,
    progress: bool = True,
) -> Run:
    """Measures the speed matrix of the server at `url`, writes a run directory, and returns it.

    Each argument is the `llmload sweep` flag of the same name, as a value or as its text: `duration=30`
    or `duration="30s"`. None leaves the default. Raises `LlmloadError` if the server or a setting cannot
    be used. A cell that fails is a row with the status `failed`, not an exception.
    """
    given = dict(locals())
    del given["resume"], given["progress"]
    return SweepCommand(given, Progress(progress), resuming=resume).run()

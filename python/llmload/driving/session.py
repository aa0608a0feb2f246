"""A server, made ready to be measured."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from llmload import limits
from llmload.analysis.evidence import Setup
from llmload.analysis.server import Sample, gpus_in_use
from llmload.driving.dialect import Dialect
from llmload.driving.drive import Drive, Job, Load, Turn, most_workers
from llmload.driving.progress import Progress
from llmload.driving.sampler import Instruments
from llmload.engines.discovery import discover, list_models
from llmload.errors import LlmloadError, ServerUnreachable
from llmload.prompts.text import Corpus, Prose
from llmload.prompts.tokenizer import local_counter
from llmload.prompts.writer import Count, Prompt, PromptWriter
from llmload.server import provenance
from llmload.server.client import Client
from llmload.server.gpus import GpuReading, find_gpus
from llmload.server.process import find_process, split_command
from llmload.settings import Common
from llmload.store.files import WriteError
from llmload.store.writer import Cell, RunWriter, timestamp

#: With no --timeout, a token is awaited for this long, and a second more for each 50 prompt tokens.
_PATIENCE_S = 300.0
_SLOWEST_PREFILL_TOK_S = 50
_THROWAWAY_TOKENS = 8
_CALIBRATION_TOKENS = 256
_BUSY_TRIES = 3
_IDLE_WAIT_S = 15.0
#: With no counters to say when cut requests have gone, or with others' requests that never go.
_BLIND_WAIT_S = 0.25


def _streamed(record: dict[str, Any]) -> tuple[int, int]:
    """The tokens and chunks of a reply with only a final count. Its first chunk may also have hidden reasoning."""
    counts = record["chunk_tokens"]
    # An even spread gives the first chunk at most one token more than the second.
    hidden = max(0, counts[0] - counts[1] - 1) if len(counts) > 1 else 0
    return sum(counts) - hidden, len(counts)


class Session:
    """Making one sends no load; `prepare` sends the first."""

    def __init__(self, settings: Common, progress: Progress) -> None:
        self.settings, self.progress = settings, progress
        self.prompts = PromptWriter(Corpus(settings.corpus) if settings.corpus else Prose(settings.seed), settings.seed)
        self._local_count = local_counter(settings.tokenizer) if settings.tokenizer else None
        self.client = client = Client(settings)
        limits.allow_open_files()
        try:
            cards = list_models(client, settings.model)
            self._process = None if client.proxy else find_process(client.address)
            argv = self._process.argv if self._process else []
            argv = split_command(settings.launch_command) if settings.launch_command else argv
            self.engine = discover(client, cards, settings.model, argv)
        except LlmloadError as error:
            error.args = (client.secrets.scrub(str(error)),)
            raise
        self.endpoint = settings.endpoint or ("completions" if client.address.names_completions else "chat")
        self.dialect = Dialect(self.engine, self.endpoint, settings.extra_body)
        self.instruments = Instruments(self.engine, find_gpus(settings, self._process))
        self.notes: list[str] = []
        self.next_request_id = 0
        self.has_answered = False
        self._tokens_per_chunk: float | None = None
        self._bytes_per_token: float | None = None
        self._never_idle = False
        self._apply_overrides()

    def _apply_overrides(self) -> None:
        engine, settings = self.engine, self.settings
        engine.facts.context_limit = settings.context_limit or engine.facts.context_limit
        if settings.kv_tokens:
            engine.capacity = replace(engine.capacity, ranks=(settings.kv_tokens,), source="--kv-tokens", certain=True)

    def note(self, text: str) -> None:
        """Says something once, and keeps it for the report."""
        if (text := self.client.secrets.scrub(text)) not in self.notes:
            self.notes.append(text)
            self.progress.say(text)

    def describe(self) -> dict[str, Any]:
        """The server's part of run.json."""
        gpus = self.instruments.gpus
        readings = gpus.read() if gpus and gpus.exact else []
        info = provenance.describe(self.engine, self._process, readings, self.settings.launch_command)
        capacity = self.engine.capacity
        return info | {
            "url": self.client.address.shown,
            "proxy": self.client.proxy and self.client.proxy.origin,
            "capacity": asdict(capacity) | {"tokens": capacity.tokens, "source": capacity.tokens and capacity.source},
            "settings": self.settings.storable() | {"endpoint": self.endpoint, "model": self.engine.facts.model},
        }

    @property
    def setup(self) -> Setup:
        engine, gpus = self.engine, self.instruments.gpus
        return Setup(
            engine.facts.speculative,
            engine.gauges_lag,
            engine.counter_skips_first_tokens,
            self._tokens_per_chunk,
            self.prompts.overhead,
            self.prompts.calibrated,
            gpus is None or gpus.exact,
            self._bytes_per_token,
        )

    def turn(self, prompt: Prompt, max_tokens: int) -> Turn:
        """A request for exactly `max_tokens`."""
        body = self.dialect.body(self.dialect.prompt_fields(prompt.text), max_tokens, forced=True)
        return Turn(self.dialect.path(body), self.dialect.pieces(body), 0, prompt.tokens, None, max_tokens)

    def load(self, cell_id: str, prompt_tokens: int, **shape: Any) -> Load:
        timeout_s = self.settings.timeout or round(_PATIENCE_S + prompt_tokens / _SLOWEST_PREFILL_TOK_S)
        return Load(
            cell_id,
            int(timeout_s * 1e9),
            self.next_request_id,
            tokens_per_chunk=self._tokens_per_chunk or 1.0,
            workers=self.settings.workers or 1,
            max_workers=self.settings.workers or most_workers(shape.get("streams", 1)),
            **shape,
        )

    def _send_one(self, prompt: Prompt, max_tokens: int) -> dict[str, Any]:
        """A request that belongs to no cell. Returns its record."""
        for _ in range(_BUSY_TRIES):
            batches: list[pa.RecordBatch] = []
            load = self.load("probe", prompt.tokens, scheduled=True)
            with Drive(self.client, load, [Job([self.turn(prompt, max_tokens)])], batches.append) as drive:
                while not drive.ended:
                    drive.tick()
            record: dict[str, Any] = batches[0].to_pylist()[0]
            if record["error_kind"] not in ("http_429", "http_503"):
                break
            time.sleep(_BLIND_WAIT_S * 2)
        return record

    def prepare(self) -> None:
        """Sends a throwaway request, so that start-up cost is in no sample, and learns from it what the server
        accepts and how it counts."""
        prompt, records = self.prompts.write("throwaway", 0), []

        def refusal() -> str | None:
            records.append(record := self._send_one(replace(prompt, tokens=0), _THROWAWAY_TOKENS))
            return str(record["error"]) if record["error_kind"] in ("http_400", "http_422") else None

        if refused := self.dialect.negotiate(refusal):
            raise LlmloadError(
                f"The server refuses even a small request ({refused}). Check --endpoint and --extra-body."
            )
        record = next(record for record in reversed(records) if record["error_kind"] not in ("http_400", "http_422"))
        self._stop_if_unusable(record)
        if "max_tokens" in self.dialect.refused:
            self.note("The server refuses max_tokens, so requests have max_completion_tokens.")
        if dropped := sorted(self.dialect.refused - {"max_tokens"}):
            self.note(f"The server refuses {', '.join(dropped)}, so requests go without.")
        self.has_answered = record["outcome"] == "completed"
        if not self.has_answered:
            self.progress.say(f"The first request failed: {record['error']}")
        self.engine.inspect_loaded()
        self._apply_overrides()
        self._learn_sizes(prompt, record["prompt_tokens"])
        if record["counted_by"] == "total":
            self._learn_chunks(prompt, record)

    def _learn_chunks(self, prompt: Prompt, short: dict[str, Any]) -> None:
        limit = self.engine.facts.context_limit or 4 * _CALIBRATION_TOKENS
        long = self._send_one(prompt, min(_CALIBRATION_TOKENS, limit // 4))
        if long["counted_by"] == "chunks" or not long["chunk_ns"]:
            return
        # The difference between two replies leaves out their first and last chunks, which are often short.
        (tokens, chunks), (few_tokens, few_chunks) = _streamed(long), _streamed(short)
        self._bytes_per_token = long["text_bytes"] / tokens
        if tokens > 2 * few_tokens and chunks > 2 * few_chunks:
            tokens, chunks = tokens - few_tokens, chunks - few_chunks
        self._tokens_per_chunk = tokens / chunks

    def _stop_if_unusable(self, record: dict[str, Any]) -> None:
        kind, path = record["error_kind"] or "", self.dialect.path(self.dialect.prompt_fields("")).partition("?")[0]
        if kind in ("http_401", "http_403"):
            raise self.client.refused_key(int(kind[-3:]))
        if kind in ("http_404", "http_405") or kind.startswith("http_3"):
            url = self.client.address.origin + path
            raise LlmloadError(f"{url} answered {record['error'].rstrip('.')}. Check the URL, --model and --endpoint.")
        if kind in ("connect", "certificate", "tls"):
            raise self.client.unreachable(path, kind, record["error"])

    def _learn_sizes(self, throwaway: Prompt, its_size: int | None) -> None:
        def by_server(text: str) -> int | None:
            return self.engine.count_tokens(self.dialect.body(self.dialect.prompt_fields(text), 1, forced=False))

        def by_sending(text: str) -> int | None:
            size: int | None = self._send_one(Prompt(text, 0), 1)["prompt_tokens"]
            return size

        count: Count = self._local_count or by_server
        counted = None
        with suppress(ServerUnreachable):
            counted = count(throwaway.text)
        most_units = (self.engine.facts.context_limit or 8192) // 4
        if counted:
            # The count that matters is the one in the usage. A local tokenizer lacks the chat template.
            missing = its_size - counted if its_size else 0
            self.prompts.count = lambda text: (size := count(text)) and size + missing
            self.prompts.calibrate(self.prompts.count, 4 * most_units)
            if self._local_count and not its_size and self.dialect.chat:
                self.note("The server counts no prompts, so their sizes leave out its chat template.")
        elif its_size:
            self.prompts.calibrate(by_sending, most_units)

    def wait_until_idle(self) -> None:
        deadline = time.monotonic() + (_BLIND_WAIT_S if self._never_idle else _IDLE_WAIT_S)
        unchanged_since, generated = time.monotonic(), None
        while (counters := self.instruments.counters()) and counters.running is not None:
            now = time.monotonic()
            if counters.generated_tokens != generated:
                unchanged_since, generated = now, counters.generated_tokens
            empty = counters.running == 0 and not counters.waiting
            if self.engine.gauges_lag and generated is not None:
                # Such a gauge can be stale either way; a counter that has stopped cannot.
                empty = now - unchanged_since > _BLIND_WAIT_S * (2 if empty else 8)
            if empty or now > deadline:
                self._never_idle = not empty
                return
            time.sleep(0.01 if now - unchanged_since < 0.1 else 0.05)
        if self.instruments.given_up:
            self.note(f"The server's counters are not read. {self.instruments.given_up.partition('. Check')[0]}.")
        time.sleep(_BLIND_WAIT_S)

    def trouble(self, patience_s: float = 5) -> ServerUnreachable | None:
        """Why the server does not answer at all, if it does not."""
        try:
            self.client.call(self.client.address.api + "/models", timeout_s=patience_s)
        except ServerUnreachable as error:
            return error
        return None

    def store(self, writer: RunWriter, cell: Cell, samples: list[Sample]) -> None:
        """Records a cell that has ended."""
        price, tok_s = self.settings.price_per_hour, cell.get("total_tok_s")
        if price and tok_s:
            cell["cost_per_million_tokens"] = price / 3600 / tok_s * 1e6
        if samples:
            writer.put_samples(cell["cell_id"], samples)
        writer.put(cell)
        if "gpu" not in writer.info["hardware"] and (busy := gpus_in_use(samples, self.setup.gpus_are_the_servers)):
            found = provenance.describe_gpus([GpuReading(**readings[0][1]) for readings in busy.values()])
            writer.save_info(hardware=found | writer.info["hardware"])

    @contextmanager
    def writing(self, writer: RunWriter) -> Iterator[None]:
        """However the block ends, run.json says how, and the reports are written."""
        from llmload.reports.formats import write_reports

        state = "failed"
        try:
            writer.save_info(**provenance.with_meta(writer.info | {"state": "running"}, self.settings.meta))
            yield
            state = "complete"
        except KeyboardInterrupt:
            state = "interrupted"
            raise
        finally:
            self.progress.close()
            notes = list(dict.fromkeys([*writer.info.get("notes", []), *self.notes]))
            try:
                writer.save_info(state=state, ended=timestamp(), notes=notes)
                write_reports(writer.path)
            except WriteError:
                # The error that stopped the run is the one to tell.
                if state == "complete":
                    raise
            finally:
                writer.close()

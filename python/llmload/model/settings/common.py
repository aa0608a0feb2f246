"""The settings of every command that sends load."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from llmload.base import limits
from llmload.base.errors import BadSetting
from llmload.base.jsonvalue import JsonObject
from llmload.model.endpoints import CHAT, ENDPOINTS, Endpoint, endpoint_at
from llmload.model.settings import kinds
from llmload.model.settings.declare import (
    Count,
    File,
    Number,
    Pairs,
    PathLike,
    Setting,
    Settings,
    Switch,
    Text,
    Time,
    setting,
)
from llmload.model.settings.topics import Topic

DEFAULT_URL = "http://localhost:8000"
#: Up to here, judging every chunk takes a few percent of one core.
THIN_ABOVE_TOK_S = 50_000
#: Whether to show progress on stderr, or a function to call with each event.
Progress = bool | Callable[[Any], None]


@dataclass(kw_only=True)
class Switches(Settings):
    """Flags that only the command line has: they decide what it prints, and its exit status."""

    strict: Switch = setting(
        kinds.SWITCH, "Exit 1 if any cell is suspect.", topic=Topic.RESULTS, default=False
    )


@dataclass
class Configurable(Settings):
    """Those of a command that takes `--config`."""

    #: Its flags that Python lacks.
    switches: ClassVar[type[Settings]] = Switches


def config_setting() -> Any:
    return setting(
        kinds.path("FILE.toml"),
        "Read flags from this file. Those given here replace its values.",
        topic=Topic.GENERAL,
        stored=False,
    )


def progress_setting() -> Any:
    return setting(
        kinds.PROGRESS,
        "False for silence on stderr, or a function to call with each event.  [default: True]",
        topic=Topic.GENERAL,
        default=True,
        stored=False,
        python_only=True,
    )


@dataclass
class CommonSettings(Configurable):
    url: Text = setting(
        kinds.text("URL"),
        f"An OpenAI-compatible server.  [default: {DEFAULT_URL}, unless there is a --target]",
        topic=Topic.SERVER,
        positional=True,
        stored=False,
    )
    _: KW_ONLY
    config: File = config_setting()
    out: File = setting(
        kinds.directory("DIR"),
        "The run directory.  [default: a new folder under llmload-runs/]",
        topic=Topic.RESULTS,
        stored=False,
    )
    label: Text = setting(
        kinds.LABEL, "The run's name in reports.", topic=Topic.RESULTS, shapes_figures=False
    )
    wait: Time = setting(
        kinds.time(least=0),
        "Wait this long for the server to become ready.",
        topic=Topic.SERVER,
        stored=False,
    )
    model: Text = setting(
        kinds.text("NAME"),
        "The model, if the server has several.",
        topic=Topic.SERVER,
        # A resumed sweep compares the model that was found, by whatever name it was asked for.
        shapes_figures=False,
    )
    endpoint: Text = setting(
        kinds.one_of(*ENDPOINTS),
        "Which API to call.  [default: the one whose route ends the URL, else chat]",
        topic=Topic.SERVER,
    )
    api_key: Text = setting(
        kinds.KEY,
        "The server's key.  [default: LLMLOAD_API_KEY, else for messages ANTHROPIC_API_KEY, else "
        "OPENAI_API_KEY]",
        topic=Topic.SERVER,
        stored=False,
    )
    headers: Pairs = setting(
        kinds.pairs(":=", "'NAME: VALUE'"),
        "An extra request header. Repeatable.",
        topic=Topic.CONNECTION,
        default={},
        key="header",
        stored=False,
    )
    extra_body: Setting[Mapping[str, Any] | str, JsonObject] = setting(
        kinds.BODY_FIELDS,
        """Extra request fields, such as '{"temperature": 0}'.""",
        topic=Topic.REQUESTS,
        default={},
    )
    timeout: Time = setting(
        kinds.time(),
        "The longest wait for a token.  [default: 5m, more for long prompts]",
        topic=Topic.SERVER,
        shapes_figures=False,
    )
    ca_cert: File = setting(
        kinds.path("FILE"),
        "Trust this certificate or CA (PEM).",
        topic=Topic.CONNECTION,
        shapes_figures=False,
    )
    insecure: Switch = setting(
        kinds.SWITCH,
        "Do not check the server's certificate.",
        topic=Topic.CONNECTION,
        default=False,
        shapes_figures=False,
    )
    proxy: Text = setting(
        kinds.text("URL"),
        "Go through this HTTP proxy. Proxy variables are ignored.",
        topic=Topic.CONNECTION,
        stored=False,
    )
    seed: Setting[int | str, int] = setting(
        kinds.count(least=0, most=2**53),
        "The seed of prompts, lengths and arrivals.  [default: 0]",
        topic=Topic.REQUESTS,
        default=0,
    )
    corpus: File = setting(
        kinds.path("FILE"), "Your own text, to make prompts from.", topic=Topic.REQUESTS
    )
    tokenizer: Setting[PathLike, str | None] = setting(
        kinds.NAME_OR_PATH,
        "Count tokens with this, for a server that cannot.",
        topic=Topic.DISCOVERY,
    )
    context_limit: Count = setting(
        kinds.count(least=128),
        "The model's context limit.  [default: discovered]",
        topic=Topic.DISCOVERY,
    )
    kv_tokens: Count = setting(
        kinds.count(most=2**40),
        "The server's KV capacity.  [default: discovered]",
        topic=Topic.DISCOVERY,
    )
    metrics: Setting[str | Iterable[str], list[str] | None] = setting(
        kinds.URLS_OR_NONE,
        "A replica's own address, to read its counters and capacity. Repeatable: they are "
        "summed.  [default: the server's URL]",
        topic=Topic.DISCOVERY,
        stored=False,
    )
    meta: Pairs = setting(
        kinds.pairs("=", "KEY=VALUE"),
        "Add or replace a fact in the report, such as gpu=H200. Repeatable.",
        topic=Topic.HARDWARE,
        default={},
        stored=False,
    )
    launch_command: Text = setting(
        kinds.text("TEXT"),
        "How the server was started. Secrets in it are redacted.",
        topic=Topic.HARDWARE,
        stored=False,
    )
    gpu_metrics: Text = setting(
        kinds.text("URL"),
        "A DCGM exporter that watches the server's GPUs.",
        topic=Topic.HARDWARE,
        stored=False,
    )
    gpus: Setting[str | int | Iterable[int | str], list[str] | None] = setting(
        kinds.NAMES,
        "The server's GPUs, by index or UUID.  [default: discovered]",
        topic=Topic.HARDWARE,
        shapes_figures=False,
    )
    price_per_hour: Number = setting(
        kinds.PRICE, "What the server costs, for the cost per million tokens.", topic=Topic.HARDWARE
    )
    workers: Count = setting(
        kinds.count(most=limits.MAX_WORKERS),
        "Client threads.  [default: one, and more when it is busy]",
        topic=Topic.SCALE,
        shapes_figures=False,
    )
    target: Setting[str | Iterable[str], list[str]] = setting(
        kinds.TARGETS,
        "Another server under the same load. Repeatable.",
        topic=Topic.SCALE,
        default=[],
        # run.json gets them without their keys.
        stored=False,
    )
    ray: Text = setting(
        kinds.CLUSTER,
        "Send the load from the nodes of this Ray cluster: auto, HOST:6379 or ray://HOST:10001.",
        topic=Topic.SCALE,
        shapes_figures=False,
    )
    machines: Count = setting(
        kinds.count(most=limits.MAX_MACHINES),
        "How many nodes of --ray send.  [default: all]",
        topic=Topic.SCALE,
        shapes_figures=False,
    )
    thin_above: Count = setting(
        kinds.count(most=2**40),
        f"With --ray, thin chunk times past this many tok/s.  [default: {THIN_ABOVE_TOK_S}]",
        topic=Topic.SCALE,
        shapes_figures=False,
    )
    progress: Setting[Progress, Progress] = progress_setting()
    #: Not a setting: those of the command that launched the server, where a tuning did.
    more_secrets: tuple[str, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        if self.ray is None:
            Settings._refuse(self, ["machines", "thin_above"], "needs --ray")

    def _refuse_too_many(self, name: str, streams: int) -> None:
        if streams > limits.MAX_STREAMS and not self.cluster:
            cause = (
                f"one machine holds at most {limits.MAX_STREAMS:,} streams; ask for fewer, or send "
                "from several with --ray"
            )
            raise BadSetting(name, self.declared()[name].flag, cause)

    @property
    def urls(self) -> list[str]:
        """Of every server. The report describes the first."""
        stated = [] if self.url is None else [self.url]
        return [*stated, *self.target] or [DEFAULT_URL]

    @property
    def cluster(self) -> str | None:
        """The address of `--ray`, unless that is `none`."""
        return None if self.ray == kinds.NO_URL else self.ray

    @property
    def api(self) -> Endpoint:
        """The endpoint in force."""
        path = re.sub(r"^(\w+://)?[^/?#]*|[?#].*", "", self.urls[0].strip())
        return ENDPOINTS[self.endpoint] if self.endpoint else endpoint_at(path) or CHAT

    @property
    def mixed_models(self) -> dict[str, float]:
        """The weight of each model that requests are spread over. Empty if they are not."""
        return {}

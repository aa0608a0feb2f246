"""One launch: start a server, measure it, end it, and wait until all that it held is free."""

import time
from dataclasses import dataclass
from pathlib import Path

from llmload.base import limits
from llmload.base.environment import users_environment
from llmload.base.errors import LlmloadError
from llmload.base.secrets import Secrets
from llmload.experiments.tuning.failures import LaunchFailed, cause_in_log
from llmload.experiments.tuning.grid import Configuration
from llmload.experiments.tuning.loading import Measure, put_under_load
from llmload.experiments.tuning.shown import shown_command
from llmload.experiments.tuning.watching import Watch
from llmload.launch import log, ports
from llmload.launch.guarded import Guarded
from llmload.launch.messages import News, Order, Task
from llmload.model.commands import Command, split_environment, starts_a_container
from llmload.model.events import Listener, ReportNote
from llmload.model.settings.common import CommonSettings
from llmload.model.tuning import Launch
from llmload.net.address import Address
from llmload.observe.gpus.memory import GpuMemory
from llmload.store.tuning import TuningWriter, log_of

#: `docker run` exits with this if it started no container, as when the name is taken.
_NO_CONTAINER_STATUS = 125
#: A container's port may close a moment after its stop command returns.
_PORT_CLOSING_S = 15.0
_POLL_S = 0.05
#: A server that lists its model may refuse its first requests as busy for this long.
_BUSY_S = 60.0


@dataclass(frozen=True)
class Trial:
    """What is to be launched, and how it is measured."""

    launch: Launch
    configuration: Configuration
    name: str
    #: The label of the whole tuning.
    prefix: str | None
    patience_s: float
    near: float | None


def _task(configuration: Configuration, command: Command, port: int) -> Task:
    variables, argv = split_environment(configuration.words(command, port))
    # Python holds back what it prints to a pipe, and a server that is killed would lose that.
    environment = {"PYTHONUNBUFFERED": "1"} | users_environment() | variables
    return Task(argv, str(command.path), environment)


def _stays_open(address: Address) -> bool:
    deadline = time.monotonic() + _PORT_CLOSING_S
    while ports.accepts(address.host, address.port):
        if time.monotonic() >= deadline:
            return True
        time.sleep(_POLL_S)
    return False


def _left_over(news: News, address: Address, failed: LaunchFailed | None) -> LaunchFailed | None:
    if news.survivors:
        listed = ", ".join(map(str, news.survivors))
        reason = f"The server's processes {listed} could not be ended. End them, and give --stop."
        return LaunchFailed("not_stopped", reason)
    if (failed and failed.failure == "stranger") or not _stays_open(address):
        return None
    problem = f", and --stop {news.stop_problem}" if news.stop_problem else ""
    return LaunchFailed(
        "not_stopped",
        f"A server still answers at {address.authority} after it was stopped{problem}. "
        "End it, and check --stop.",
    )


class Launcher:
    def __init__(
        self, writer: TuningWriter, measure: Measure, secrets: Secrets, listen: Listener
    ) -> None:
        self._writer = writer
        self._measure = measure
        self._secrets = secrets
        self._listen = listen

    def carry_out(self, trial: Trial) -> None:
        """Fills in `trial.launch`. Raises only if no further launch could be trusted."""
        launch, began = trial.launch, time.monotonic()
        launch.port = port = trial.configuration.fixed_port or ports.free_port()
        settings = self._settings(trial, port)
        address = Address.parse(settings.url)
        if ports.accepts(address.host, port):
            raise LlmloadError(
                f"Another server answers at {address.authority}. End it, or give another port."
            )
        gpu_memory = GpuMemory(settings.gpus)
        order = self._order(trial, port)
        failed = None
        with Guarded(order) as server:
            watch = Watch(server, settings, has_stop=order.stop is not None)
            try:
                watch.until_ready(trial.patience_s)
                launch.start_s = round(time.monotonic() - began, 2)
                if not (watch.is_our_child or settings.launch_command):
                    settings.launch_command = shown_command(
                        trial.configuration, port, self._secrets
                    )
                failed = put_under_load(self._measure, settings, trial.near, launch, self._listen)
                # A server that has gone is the deeper cause of any such failure.
                watch.after_the_load()
            except LaunchFailed as error:
                failed = error
        left_over = _left_over(server.news, address, failed)
        self._set_outcome(launch, left_over or failed, Path(order.log))
        if left_over:
            raise LlmloadError(f"{left_over.reason} It would slow every later launch.")
        self._wait_for_memory(gpu_memory, launch)
        launch.length_s = round(time.monotonic() - began, 2)

    def _settings(self, trial: Trial, port: int) -> CommonSettings:
        label = ": ".join(filter(None, [trial.prefix, trial.name]))
        return trial.configuration.measuring(
            port,
            out=self._writer.path / trial.launch.folder,
            label=label[: limits.MAX_LABEL_CHARS],
            wait=_BUSY_S,
        )

    def _order(self, trial: Trial, port: int) -> Order:
        configuration, stop = trial.configuration, trial.configuration.settings.stop
        server = _task(configuration, configuration.serve, port)
        return Order(
            server=server,
            stop=_task(configuration, stop, port) if stop else None,
            nothing_started_status=_NO_CONTAINER_STATUS
            if starts_a_container(server.argv)
            else None,
            log=str((self._writer.path / log_of(trial.launch)).absolute()),
            secrets=self._secrets.values,
        )

    def _set_outcome(self, launch: Launch, failed: LaunchFailed | None, log_path: Path) -> None:
        launch.state = "failed" if failed else "measured"
        if failed is None:
            return
        lines = log.last_lines(log_path)
        if failed.failure != "not_stopped":
            lines = log.before_the_stop(lines)
        launch.failure, launch.log_cause = cause_in_log(failed.failure, lines)
        launch.reason = self._secrets.scrub(failed.reason)
        launch.log_tail = log.tail_of(lines)
        if failed.failure == "stranger":
            self._warn(
                f"Another server answered in launch {launch.number}. If it went on running, it may "
                "have slowed the later ones."
            )

    def _wait_for_memory(self, gpu_memory: GpuMemory, launch: Launch) -> None:
        for gpu, held in gpu_memory.wait_until_free().items():
            self._warn(
                f"After launch {launch.number}, GPU {gpu} kept {held / 2**30:.1f} GB more in use "
                "than before it, so later launches had less. If that GPU is someone else's, name "
                "the server's with --gpus, after the --."
            )

    def _warn(self, text: str) -> None:
        self._writer.info.warnings.append(text)
        self._listen(ReportNote(text))

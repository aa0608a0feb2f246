"""One launch: start a server, measure it, end it, and wait until all that it held is free."""

import time
from dataclasses import dataclass
from pathlib import Path

from llmload.base import limits
from llmload.base.environment import users_environment
from llmload.base.errors import LlmloadError
from llmload.base.secrets import Secrets
from llmload.base.units import show_duration
from llmload.experiments.tuning.failures import LaunchFailed, NeverReady, cause_in_log
from llmload.experiments.tuning.grid import Configuration
from llmload.experiments.tuning.leftovers import possible_leftover, sure_leftover
from llmload.experiments.tuning.loading import Measure, put_under_load
from llmload.experiments.tuning.shown import shown_command
from llmload.experiments.tuning.watching import Watch
from llmload.launch import log, ports
from llmload.launch.guarded import Guarded
from llmload.launch.messages import News, Order, Task
from llmload.model.commands import Command, split_environment
from llmload.model.events import Doing, Listener, ReportNote
from llmload.model.settings.common import CommonSettings
from llmload.model.tuning import Launch
from llmload.net.address import Address
from llmload.observe.gpus.memory import GpuMemory
from llmload.store.tuning import TuningWriter, log_of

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
    #: Whether that is less than `--wait`, for the budget's sake.
    may_be_cut: bool
    near: float | None


def _task(configuration: Configuration, command: Command, port: int) -> Task:
    variables, argv = split_environment(configuration.words(command, port))
    # Python holds back what it prints to a pipe, and a server that is killed would lose that.
    environment = {"PYTHONUNBUFFERED": "1"} | users_environment() | variables
    return Task(argv, str(command.path), environment)


class Launcher:
    def __init__(
        self, writer: TuningWriter, measure: Measure, secrets: Secrets, listen: Listener
    ) -> None:
        self._writer = writer
        self._measure = measure
        self._secrets = secrets
        self._listen = listen
        #: Whether the last launch may have left a server that nobody could see.
        self._is_in_doubt = False

    def carry_out(self, trial: Trial) -> None:
        """Fills in `trial.launch`. Raises only if no further launch could be trusted."""
        launch, began = trial.launch, time.monotonic()
        launch.port = port = trial.configuration.fixed_port or ports.free_port()
        settings = self._settings(trial, port)
        address = Address.parse(settings.urls[0])
        if ports.accepts(address.host, port):
            raise LlmloadError(
                f"Another server answers at {address.authority}. End it, or give another port."
            )
        gpu_memory = GpuMemory(settings.gpus)
        order = self._order(trial, port)
        server = Guarded(order)
        watch = Watch(server, settings, has_stop=order.stop is not None)
        failed = None
        try:
            self._listen(Doing("starting the server"))
            with server:
                try:
                    watch.until_ready(trial.patience_s)
                    launch.start_s = round(time.monotonic() - began, 2)
                    self._measure_ready_server(trial, port, settings, watch)
                finally:
                    self._listen(Doing("stopping the server"))
                # Ctrl-C while the server is being ended does not undo that.
                launch.state = "measured"
        except LaunchFailed as error:
            failed = error
        except BaseException:
            if left_over := self._left_over(launch, server.news, watch):
                self._warn(left_over)
            raise
        if left_over := self._left_over(launch, server.news, watch):
            self._set_failure(launch, LaunchFailed("not_stopped", left_over), Path(order.log))
            raise LlmloadError(f"{left_over} It would slow every later launch.")
        if trial.may_be_cut and isinstance(failed, NeverReady):
            launch.state = "cut"
            launch.reason = f"The budget let it have {show_duration(trial.patience_s)} to start."
        elif failed:
            self._set_failure(launch, failed, Path(order.log))
        self._wait_for_memory(gpu_memory, launch)
        launch.length_s = round(time.monotonic() - began, 2)

    def _measure_ready_server(
        self, trial: Trial, port: int, settings: CommonSettings, watch: Watch
    ) -> None:
        if not (watch.is_our_child or settings.launch_command):
            settings.launch_command = shown_command(trial.configuration, port, self._secrets)
        failed = put_under_load(self._measure, settings, trial.near, trial.launch, self._listen)
        self._listen(Doing("checking that the server is still there"))
        # A server that has gone is the deeper cause of any such failure.
        watch.after_the_load()
        if failed:
            raise failed

    def _left_over(self, launch: Launch, news: News, watch: Watch) -> str | None:
        """One doubt gets a warning. A second in a row means that servers may be piling up."""
        if sure := sure_leftover(news, watch):
            return sure
        doubt = possible_leftover(news, watch)
        was_in_doubt, self._is_in_doubt = self._is_in_doubt, doubt is not None
        if doubt and was_in_doubt:
            return f"Again, {doubt}"
        if doubt:
            self._warn(f"In launch {launch.number}, {doubt}")
        return None

    def _settings(self, trial: Trial, port: int) -> CommonSettings:
        label = ": ".join(filter(None, [trial.prefix, trial.name]))
        settings = trial.configuration.measuring(
            port,
            out=self._writer.path / trial.launch.folder,
            label=label[: limits.MAX_LABEL_CHARS],
            wait=_BUSY_S,
        )
        settings.more_secrets = tuple(self._secrets.values)
        return settings

    def _order(self, trial: Trial, port: int) -> Order:
        configuration, stop = trial.configuration, trial.configuration.settings.stop
        return Order(
            server=_task(configuration, configuration.serve, port),
            stop=_task(configuration, stop, port) if stop else None,
            log=str((self._writer.path / log_of(trial.launch)).absolute()),
            secrets=self._secrets.values,
        )

    def _set_failure(self, launch: Launch, failed: LaunchFailed, log_path: Path) -> None:
        launch.state = "failed"
        lines = log.last_lines(log_path)
        if failed.failure != "not_stopped":
            lines = log.before_the_stop(lines)
        launch.failure, launch.log_cause = cause_in_log(failed.failure, lines)
        launch.reason = self._secrets.scrub(failed.reason)
        launch.log_tail = log.tail_of(lines)

    def _wait_for_memory(self, gpu_memory: GpuMemory, launch: Launch) -> None:
        self._listen(Doing("waiting for the server's memory to be free"))
        for gpu, held in gpu_memory.wait_until_free().items():
            self._warn(
                f"After launch {launch.number}, GPU {gpu} kept {held / 2**30:.1f} GB more in use "
                "than before it, so later launches had less. If that GPU is someone else's, name "
                "the server's with --gpus, after the --."
            )

    def _warn(self, text: str) -> None:
        self._writer.info.warnings.append(text)
        self._listen(ReportNote(text))

"""Follows a launched server: until it is ready, and after it was measured.

A check raises `LaunchFailed` if the server is not as it should be.
"""

import time
from contextlib import suppress

import psutil

from llmload.base.errors import NotReady
from llmload.base.units import show_duration
from llmload.experiments.tuning.failures import LaunchFailed, NeverReady, exit_in_words
from llmload.launch import ports
from llmload.launch.guarded import Guarded
from llmload.model.settings.common import CommonSettings
from llmload.model.tuning import Failure
from llmload.net.address import Address
from llmload.observe.listeners import port_holders
from llmload.observe.readiness import wait_until_ready

_POLL_S = 0.05
#: After its load, a server may still be working off requests that were given up.
_RECOVERY_S = 30.0
#: A server that refuses connections after its load has this long to come back, or to exit.
_DYING_S = 3.0
#: The kernel knows a process's start only to about this.
_START_RESOLUTION_S = 2.0


class Watch:
    def __init__(self, server: Guarded, settings: CommonSettings, *, has_stop: bool) -> None:
        self._server = server
        self._settings = settings
        self.address = Address.parse(settings.urls[0])
        #: With a stop command, the server need not descend from its own.
        self.has_stop = has_stop
        self._began = time.time()
        self._phase: Failure = "start"
        #: Whether a process that we started listens on the port.
        self.is_our_child = False
        self.has_listened = False
        self.has_met_a_stranger = False

    def accepts(self) -> bool:
        return ports.accepts(self.address.host, self.address.port)

    def _check_alive(self) -> None:
        news = self._server.news
        if news.error:
            raise LaunchFailed("start", f"The command cannot be run: {news.error}.")
        if self._server.has_lost_its_guard:
            raise LaunchFailed(self._phase, "The process that guarded the server was killed.")
        if news.exit_status is None:
            return
        # A command may leave its server in the background.
        may_be_elsewhere = self.has_stop and not self.is_our_child
        if news.exit_status == 0 and (may_be_elsewhere or self._server.members()):
            return
        when = "before it was ready" if self._phase == "start" else "under its load"
        ending = exit_in_words(news.exit_status)
        raise LaunchFailed(self._phase, f"The server {ending} {when}.")

    def _is_stranger(self, holder: psutil.Process) -> bool:
        with suppress(psutil.Error):
            is_new = holder.create_time() > self._began - _START_RESOLUTION_S
            return not (self.has_stop and is_new and not self.is_our_child)
        return False

    def _check_ours(self) -> None:
        """A server that is not our child is proven ours only when `--stop` closes its port."""
        port = self.address.port
        holders = port_holders(self.address)
        members = self._server.members()
        self.is_our_child = bool(set(holders) & set(members)) or port in ports.ports_of(members)
        strangers = [one for one in holders if one not in members and self._is_stranger(one)]
        if not strangers and (self.is_our_child or self.has_stop):
            return
        if not self.accepts():
            # It has closed its port since, and the next check will say why.
            return
        self.has_met_a_stranger = True
        who = f"Process {strangers[0].pid}" if strangers else "A process"
        reason = f"{who}, which this command did not start, answers on port {port}."
        raise LaunchFailed("stranger", reason)

    def _never_listened(self, waited: str) -> LaunchFailed:
        reason = f"Nothing listened at {self.address.authority} after {waited}."
        if others := sorted(ports.ports_of(self._server.members())):
            reason += f" The server has other ports open ({', '.join(map(str, others[:5]))})."
        return NeverReady(reason)

    def until_ready(self, patience_s: float) -> None:
        """Nothing is sent, and so no key, before the port is known to be ours."""
        deadline = time.monotonic() + patience_s
        waited = show_duration(patience_s)
        while not self.accepts():
            self._check_alive()
            if time.monotonic() >= deadline:
                raise self._never_listened(waited)
            time.sleep(_POLL_S)
        self.has_listened = True
        self._check_ours()
        try:
            left_s = deadline - time.monotonic()
            wait_until_ready(self._settings, left_s, lambda _: self._check_alive())
        except NotReady as error:
            raise NeverReady(f"The server was not ready after {waited}: {error.cause}") from None
        self._check_alive()
        self._check_ours()
        self._phase = "died"

    def after_the_load(self) -> None:
        """A search takes a server that died for one that was overloaded, and gives an answer."""
        began = time.monotonic()

        def check(_: str) -> None:
            self._check_alive()
            if time.monotonic() - began > _DYING_S and not self.accepts():
                raise LaunchFailed("died", "The server closed its port under its load.")

        try:
            wait_until_ready(self._settings, _RECOVERY_S, check)
        except NotReady as error:
            raise LaunchFailed("hang", f"The server hung under its load: {error.cause}") from None
        self._check_alive()
        self._check_ours()

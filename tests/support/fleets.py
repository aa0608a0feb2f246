"""Real workers on threads of this process, in place of a Ray cluster."""

import pickle
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

from llmload.measure.cluster.machines import Machine, Workers
from llmload.measure.cluster.worker import Worker


class Node:
    """Its calls go one at a time, as copies, as Ray's do."""

    def __init__(self):
        self.worker = Worker()
        self.calls = Counter()
        self.is_dead = False
        self.is_awake = threading.Event()
        self.is_awake.set()
        self._thread = ThreadPoolExecutor(1)

    def ask(self, method, *arguments):
        self.calls[method] += 1
        return self._thread.submit(self._answer, method, pickle.dumps(arguments))

    def _answer(self, method, arguments):
        self.is_awake.wait()
        if self.is_dead:
            raise ConnectionError
        return pickle.loads(pickle.dumps(self.worker.answer(method, *pickle.loads(arguments))))

    def close(self):
        self.is_awake.set()
        self._thread.shutdown()
        self.worker.close()


def stand_in_for_ray(monkeypatch):
    """Returns a list, which holds the nodes of the latest run."""
    nodes = []

    @contextmanager
    def workers_on(address, wanted):
        nodes[:] = [Node() for _ in range(wanted or 2)]
        try:
            machines = [Machine(at, f"node-{at}", node.ask) for at, node in enumerate(nodes)]
            yield Workers(machines, elsewhere=[], put=lambda value: value)
        finally:
            for node in nodes:
                node.close()

    stand_in = SimpleNamespace(workers_on=workers_on)
    monkeypatch.setitem(sys.modules, "llmload.measure.cluster.ray_cluster", stand_in)
    return nodes

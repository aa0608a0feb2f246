"""A server to launch: `python stand_in.py PORT HABIT [the simulator's flags]`.

It notes its id, arguments and variables in `started/`, in the folder where it runs.
"""

import json
import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

port, habit, *flags = sys.argv[1:]


def note_start():
    Path("started").mkdir(exist_ok=True)
    draft = Path(f"draft-{os.getpid()}")
    draft.write_text(json.dumps({"argv": sys.argv[1:], "environment": dict(os.environ)}))
    draft.rename(f"started/{os.getpid()}")


def leave_a_worker():
    """In a session of its own, and with no parent."""
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            note_start()
            time.sleep(600)
        os._exit(0)
    os.wait()


class Loading(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)


note_start()
print("starting with", *flags, os.environ.get("HF_TOKEN", ""))
if habit == "crash":
    sys.exit("ValueError: no such kernel")
if habit == "oom":
    print("torch.OutOfMemoryError: CUDA out of memory.", *["  in a frame"] * 50, sep="\n")
    sys.exit("RuntimeError: the engine failed to start")
if habit == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if habit in ("silent", "stubborn"):
    time.sleep(600)
if habit == "loading":
    HTTPServer(("127.0.0.1", int(port)), Loading).serve_forever()
if habit == "worker":
    leave_a_worker()
if habit == "background" and os.fork():
    sys.exit(0)
if habit == "background":
    note_start()
if habit == "dies":
    flags += ["--fault", "die", "--fault-after", "30"]
if habit == "freezes":
    flags += ["--fault", "hang", "--fault-after", "6"]
if habit != "echo":
    os.execv(sys.executable, [sys.executable, "-m", "llmload", "sim", "--port", port, *flags])

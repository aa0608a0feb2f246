"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import signal
import sys

import click

from llmload.base.environment import set_own_default
from llmload.base.errors import LlmloadError
from llmload.cli import completion, measuring, results, simulator, terminal, tuning
from llmload.cli.help import Group

_INTERRUPTED = 130
#: In the order in which a new user needs them.
_COMMANDS = {
    "Measure a server": (measuring.sweep, measuring.run, measuring.search, tuning.tune),
    "Read the results": results.COMMANDS,
    "Set up and try out": (simulator.sim, measuring.selftest, completion.completion),
}


@click.group(
    "llmload",
    cls=Group,
    by_topic=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="llmload", prog_name="llmload")
def commands() -> None:
    """Measure how fast an LLM server is, and whether the numbers can be believed.

    Start with `llmload sweep URL`, or with `llmload sweep --demo` if you have no server.
    `llmload COMMAND --help` has each command's flags and examples.
    """


def _run() -> int:
    try:
        return int(commands.main(prog_name="llmload", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "llmload"
        message = " ".join(error.format_message().split()).rstrip(".")
        if isinstance(error, click.NoSuchOption) and error.ctx and error.ctx.command is tuning.tune:
            message = f"{message} (the measuring command and its flags go after --)"
        stop = "" if message.endswith("?") else "."
        terminal.tell(f"Error: {message}{stop} See `{command} --help`.")
        return error.exit_code
    except LlmloadError as error:
        terminal.tell(f"Error: {error}")
        return error.exit_code
    except OSError as error:
        terminal.tell(f"Error: {error}. Check the disk's space, the path and its permissions.")
        return 1
    except (KeyboardInterrupt, click.Abort):
        return _INTERRUPTED


def _treat_signals_as_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A dropped ssh connection still gets its report. Under nohup, the run goes on.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def main() -> None:
    # Nothing here multiplies matrices, and idle BLAS threads spin on the cores under test.
    set_own_default("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps freed pages, which looks like growth over a long run.
    set_own_default("ARROW_DEFAULT_MEMORY_POOL", "system")
    _treat_signals_as_ctrl_c()
    # Imports make many objects and no garbage, and at exit nothing is worth collecting.
    gc.set_threshold(100_000)
    with terminal.guarded_output():
        status = _run()
    gc.freeze()
    sys.exit(status)

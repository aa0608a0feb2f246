"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import io
import os
import signal
import sys

import click

from llmload.cli import measure, results, simulator
from llmload.errors import LlmloadError

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="llmload", prog_name="llmload")
def commands() -> None:
    """Measure how fast an LLM server is, and whether the numbers can be believed.

    Start with `llmload sweep URL`, or with `llmload sweep --demo` if you have no server.
    """


for _command in (*measure.COMMANDS, *results.COMMANDS, simulator.sim):
    commands.add_command(_command)


def _fail(message: str) -> None:
    from llmload.safety import printable

    click.echo(f"Error: {printable(message)}", err=True)


def _run() -> int:
    try:
        return int(commands.main(prog_name="llmload", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "llmload"
        _fail(f"{' '.join(error.format_message().split()).rstrip('.')}. See `{command} --help`.")
        return error.exit_code
    except LlmloadError as error:
        _fail(str(error))
        return error.exit_code
    except OSError as error:
        _fail(f"{error}. Check the disk's space, the path and its permissions.")
        return 1
    except (KeyboardInterrupt, click.Abort):
        return INTERRUPTED


def main() -> None:
    # Nothing here multiplies matrices, and idle BLAS threads spin on the cores under test.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps freed pages, which looks like growth over a long run.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # A dropped ssh connection still gets its report. Under nohup, the run goes on.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Imports make many objects and no garbage, and at exit nothing is worth collecting.
    gc.set_threshold(100_000)
    status = _run()
    gc.freeze()
    sys.exit(status)

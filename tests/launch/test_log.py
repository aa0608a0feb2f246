import io
import os
import threading
import time

import pytest
from llmload.base.secrets import Secrets
from llmload.experiments.tuning.failures import cause_in_log
from llmload.launch.log import copy_blanked


def logged(*writes):
    source, output = os.pipe()

    def write():
        with open(output, "wb", buffering=0) as pipe:  # noqa: PTH123
            for piece in writes:
                pipe.write(piece)
                time.sleep(0.02)

    threading.Thread(target=write).start()
    log = io.BytesIO()
    copy_blanked(source, log, Secrets(["opensesame"]))
    os.close(source)
    return log.getvalue().decode()


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([b"key open", b"sesame\nend"], "key <redacted>\nend"),
        ([b"\x1b[1mopen\x1b[0msesame\r"], "<redacted>\r"),
        ([b"caf\xc3", b"\xa9 \xff\n"], "café \ufffd\n"),
        ([b"Authorization: Bearer abcdefghijk\n"], "Authorization: Bearer <redacted>\n"),
        ([b"x " * 40_000 + b"open", b"sesame"], "x " * 40_000 + "<redacted>"),
    ],
    ids=["split", "coloured", "bytes", "by its look", "endless line"],
)
def test_a_secret_is_blanked_however_it_arrives(writes, expected):
    assert logged(*writes) == expected


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("ERROR torch.OutOfMemoryError: CUDA out of memory.", "out_of_memory"),
        ("ValueError: No available memory for the cache blocks.", "out_of_memory"),
        ("0.00.1 E ggml_gallocr_reserve_n: failed to allocate CUDA0 buffer", "out_of_memory"),
        ("RuntimeError: Not enough memory. Please try to increase --mem-fraction", "out_of_memory"),
        ("0.00.1 E llama_init_from_model: V cache quantization requires flash_attn", "start"),
        ('error while handling argument "-fa": unknown value', "start"),
        ("vllm: error: unrecognized arguments: --fast", "start"),
    ],
)
def test_the_first_error_in_a_log_is_the_cause(line, failure):
    harmless = ["INFO If you run out of memory, lower it", "WARNING ImportError: no triton"]
    harmless += ["warning: failed to mlock: Cannot allocate memory", "0.00.1 W failed to allocate"]
    lines = [*harmless, line, "RuntimeError: the engine failed"]
    assert cause_in_log("start", lines) == (failure, line)

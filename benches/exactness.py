"""How close llmload's times and figures are to the simulator's truth."""

from statistics import median

import llmload
import numpy as np
import trustme
from llmload.experiments.selftest import TimingErrors, timing_errors
from llmload.model.records import Records

from benches.harness import LLMLOAD, ONLY_EPOLL, closed_loop, flags, measure, scratch, server
from benches.options import Options
from benches.output import result


def _timing_round(tls: bool, environment: dict[str, str]) -> TimingErrors:
    with scratch() as folder:
        pem = folder / "tls.pem"
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        served = ["--tls", pem, pem] if tls else []
        trusted = ["--ca-cert", pem] if tls else []
        with server("--pace", 20, "--send-log", folder / "sent", *served) as url:
            closed_loop(url, folder / "run", 1024, 1024, 300, *trusted, environment=environment)
        requests = llmload.load(folder / "run").requests
        return timing_errors(Records(requests.to_batches), folder / "sent")


def timing(options: Options) -> None:
    """Stored times against the server's own, at 1,024 streams that start at once"""
    ways = {"HTTP": (False, {}), "HTTP on epoll": (False, ONLY_EPOLL), "TLS": (True, {})}
    for way, (tls, environment) in ways.items():
        rounds = [_timing_round(tls, environment) for _ in range(options.rounds)]
        token_p50 = median(np.median(errors.of_tokens_us) for errors in rounds)
        token_p99 = median(np.quantile(errors.of_tokens_us, 0.99) for errors in rounds)
        ttft_p99 = median(np.quantile(errors.of_ttft_us, 0.99) for errors in rounds)
        result(f"{way}: error of a token's time, p50", token_p50, "µs")
        result(f"{way}: error of a token's time, p99", token_p99, "µs", at_most=20)
        result(f"{way}: error of TTFT, p99", ttft_p99, "µs", at_most=1000)


def figures() -> None:
    """A sweep's figures against the simulator's settings: the worst of 1, 8 and 64 streams"""
    speeds = flags(step_ms=10, step_ms_per_seq=0.25, step_ms_per_ktoken=0, prefill_tok_s=0)
    with server(*speeds) as url, scratch() as out:
        grid = flags(contexts="1k", concurrency="1,8,64", duration=3)
        measure(LLMLOAD, "sweep", url, *grid, "--out", out)
        cells = [cell for cell in llmload.load(out).cells.to_pylist() if cell["phase"] == "decode"]
    errors: dict[str, list[float]] = {}
    for cell in cells:
        step_ms = 10 + 0.25 * cell["concurrency"]
        truth = {
            "total_tok_s": cell["concurrency"] * 1e3 / step_ms,
            "per_request_tok_s": 1e3 / step_ms,
            "itl_ms": step_ms,
        }
        for name, value in truth.items():
            errors.setdefault(name, []).append(abs(cell[name] / value - 1))
    for name, values in errors.items():
        result(f"error of {name}", 100 * max(values), "%", at_most=1)

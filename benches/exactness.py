"""How close llmload's times and figures are to the simulator's truth."""

from statistics import median

import llmload
import numpy as np
import trustme
from llmload.selftest import timing_errors_us

from benches.harness import LLMLOAD, closed_loop, measure, result, scratch, server

REPEATS = 3


def timing() -> None:
    """Stored times against the server's own, at 1,024 streams that start at once"""
    for scheme in ("HTTP", "TLS"):
        rounds = []
        for _ in range(REPEATS):
            with scratch() as folder:
                trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
                    pem := folder / "tls.pem"
                )
                served, trusted = (("--tls", pem, pem), ("--ca-cert", pem)) if scheme == "TLS" else ((), ())
                with server("--pace", 20, "--send-log", folder / "sent", *served) as url:
                    closed_loop(url, folder / "run", 1024, 1024, 300, *trusted)
                tokens, ttfts, _ = timing_errors_us(llmload.load(folder / "run").requests.to_batches(), folder / "sent")
            rounds.append((np.median(tokens), np.quantile(tokens, 0.99), np.quantile(ttfts, 0.99)))
        typical, worst, ttft = map(median, zip(*rounds, strict=True))
        result(f"{scheme}: error of a token's time, p50", typical, "µs")
        result(f"{scheme}: error of a token's time, p99", worst, "µs", at_most=100)
        result(f"{scheme}: error of TTFT, p99", ttft, "µs", at_most=1000)


def figures() -> None:
    """A sweep's figures against the simulator's settings: the worst of 1, 8 and 64 streams"""
    speeds = ("--step-ms", 10, "--step-ms-per-seq", 0.25, "--step-ms-per-ktoken", 0, "--prefill-tok-s", 0)
    with server(*speeds) as url, scratch() as out:
        measure(LLMLOAD, "sweep", url, "--contexts", "1k", "--concurrency", "1,8,64", "--duration", 3, "--out", out)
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

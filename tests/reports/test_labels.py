"""`--label`."""

import llmload
import pytest
from llmload.reports.formats import render
from support import PLAIN_ROUTES, run, sweep


@pytest.fixture
def labelled(fake):
    url = fake(PLAIN_ROUTES).url
    return lambda label: run(url, requests=2, label=label)


def test_every_format_has_it_as_text(labelled):
    result = labelled("=fp8 <b>\ncache")
    assert result.info["label"] == "=fp8 <b> cache"
    assert "=fp8 <b> cache" in render(result, "text")
    assert "\\=fp8 &lt;b> cache" in render(result, "md")
    assert "=fp8 &lt;b&gt; cache" in render(result, "html")
    assert ",'=fp8 <b> cache" in render(result, "csv")
    assert llmload.analyse(result).info["label"] == result.info["label"]


def test_a_comparison_names_runs_by_their_labels_or_else_by_letters(labelled):
    comparison = llmload.compare(*map(labelled, ["bf16", "fp8", None, "fp8"]))
    assert list(dict.fromkeys(comparison.changes["label"].to_pylist())) == [
        "fp8 (B)",
        "C",
        "fp8 (D)",
    ]
    assert "bf16 = " in comparison.report


def test_a_resumed_sweep_keeps_it_or_takes_another(sim):
    url = sim()
    sweep(url, out="run", label="first")
    assert sweep(url, out="run", resume=True).info["label"] == "first"
    assert sweep(url, out="run", resume=True, label="second").info["label"] == "second"

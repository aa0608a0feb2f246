import pytest
from llmload.base.errors import UsageError
from llmload.model.settings.sweep import SweepSettings


def test_a_list_is_read_as_people_type_it():
    settings = SweepSettings("localhost", contexts="8k,16K, 32768 1.5 k,1m")
    assert settings.contexts == [1536, 8192, 16384, 32768, 1024 * 1024]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("contexts", text) for text in ("8q", "-1", "", "1.5", "32,000", "99m")),
        *(("duration", text) for text in ("0", "nan", "soon", "1e99")),
        ("concurrency", "0"),
        ("concurrency", "1m"),
        ("precision", "0%"),
        ("extra_body", "[1]"),
        ("extra_body", '{"stream": false}'),
        ("meta", ["gpu"]),
    ],
)
def test_a_bad_value_names_its_flag(name, value):
    flag = "--" + name.replace("_", "-")
    with pytest.raises(UsageError, match=f"^{flag}: "):
        SweepSettings("localhost", **{name: value})

import pytest
from llmload import LlmloadError
from support import CHAT, PLAIN_ROUTES, only, reply, run


@pytest.mark.parametrize("names_it", [True, False])
@pytest.mark.parametrize(
    "field", ["ignore_eos", "continuous_usage_stats", "stream_options", "max_tokens"]
)
def test_a_refused_field_is_dropped_once_and_the_others_kept(fake, field, names_it):
    complaint = f"Unsupported parameter(s): {field}" if names_it else "Bad request"

    def generate(body):
        is_refused = field in body or field in body.get("stream_options", {})
        return (400, {"message": complaint}) if is_refused else reply("a")

    server = fake(PLAIN_ROUTES | {CHAT: generate})
    result = run(server.url, requests=3)
    instead = "have max_completion_tokens" if field == "max_tokens" else "go without"
    assert result.info["notes"] == [f"The server refuses {field}, so requests {instead}."]
    assert only(result)["completed_requests"] == 3
    assert server.bodies[-1].get("max_completion_tokens") == (10 if field == "max_tokens" else None)


def test_the_user_s_own_field_is_never_dropped(sim):
    with pytest.raises(LlmloadError, match=r"top_q.*--extra-body"):
        run(sim(faults=["reject-field=top_q"]), extra_body={"top_q": 1})

import pytest
from llmload.base.shell import join_command, shareable


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("vllm serve m --api-key a b --port 1", "vllm serve m --api-key <redacted> --port 1"),
        (
            "serve --api_key=abc --hf-token 'a b'",
            "serve --api_key=<redacted> --hf-token <redacted>",
        ),
        (
            "HF_TOKEN=abc docker run -e AWS_SECRET_ACCESS_KEY=x img",
            "HF_TOKEN=<redacted> docker run -e AWS_SECRET_ACCESS_KEY=<redacted> img",
        ),
        (
            """serve --config '{"password": "abc"}' redis://u:p@h""",
            """serve --config '{"password": "<redacted>"}' redis://<redacted>@h""",
        ),
        (
            "serve --max-num-batched-tokens 9 \\\n  --tokenizer t",
            "serve --max-num-batched-tokens 9 --tokenizer t",
        ),
    ],
)
def test_a_launch_command_loses_its_secrets_and_nothing_else(command, shown):
    assert shareable(command) == shown


def test_a_launch_command_s_home_folder_is_a_variable():
    command = join_command(["/home/ada/env/bin/vllm", "serve", "/home/adam/a b"], "/home/ada")
    assert command == """"$HOME/env/bin/vllm" serve '/home/adam/a b'"""

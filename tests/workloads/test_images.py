import base64
import io
import json
from pathlib import Path

import llmload
import pyarrow as pa
import pyarrow.parquet
import pytest
from llmload._core import Album
from llmload.base.errors import LlmloadError, UsageError
from PIL import Image
from support import CHAT, PLAIN_ROUTES, cli, codes, column, jsonl, only, reply, requests, run

ALL_THREE = pytest.mark.parametrize("endpoint", ["chat", "responses", "messages"])


def png(side=64):
    file = io.BytesIO()
    Image.new("RGB", (side, side), "teal").save(file, "PNG")
    return file.getvalue()


PNG_BASE64 = base64.b64encode(png()).decode()
PNG_URL = f"data:image/png;base64,{PNG_BASE64}"


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2], validate=True)))


def urls_in(body):
    lists = [one["content"] for one in body["messages"] if isinstance(one["content"], list)]
    return [part["image_url"]["url"] for parts in lists for part in parts if "image_url" in part]


@pytest.mark.parametrize("size", [(32, 32), (33, 47), (127, 900), (128, 128), (640, 480)])
def test_keys_that_differ_in_any_one_bit_give_other_pixels(size):
    album = Album(*size, 0)
    images = [
        decoded(album.image(key, False).base64(0)) for key in [0, *(1 << n for n in range(64))]
    ]
    assert {(image.format, image.size) for image in images} == {("JPEG", size)}
    assert len({image.tobytes() for image in images}) == 65


def test_an_image_weighs_what_a_photograph_does():
    image = Album(1024, 1024, 0).image(1, True)
    sizes = [len(base64.b64decode(image.base64(conversation))) for conversation in range(50)]
    assert min(sizes) > 150 * 1024
    assert max(sizes) < 400 * 1024


@pytest.mark.parametrize("prompt_tokens", [100, "50-150"])
def test_no_image_comes_twice_in_a_prompt_a_cell_or_a_run(fake, prompt_tokens):
    server = fake(PLAIN_ROUTES)
    load = {"images": 2, "image_size": "48x32", "requests": 3, "concurrency": "1,2"}
    for _ in range(2):
        run(server.url, prompt_tokens=prompt_tokens, **load)
    images = [decoded(url) for body in server.bodies for url in urls_in(body)]
    assert len(images) >= 2 * 2 * 3 * 2
    assert len({image.tobytes() for image in images}) == len(images)
    assert {image.size for image in images} == {(48, 32)}


@ALL_THREE
def test_the_text_has_its_size_and_the_images_cost_is_the_server_s_count(sim, endpoint):
    result = run(sim(), endpoint=endpoint, images=3, image_size="128x64", requests=4, turns=2)
    first, second, *_ = requests(result)
    assert (first["prompt_tokens"], first["images"], second["images"]) == (100 + 24, 3, 3)
    assert second["cached_tokens"] == 112
    cell = only(result)
    assert (cell["images"], cell["image_tokens"]) == (3, 24)
    assert not codes(cell) & {"prompt_size", "images_ignored"}
    assert "24 of its tokens" in cli("report", result.path).stdout


def test_a_population_finds_its_images_cached(sim):
    result = run(sim(), images=1, image_size=320, turns=30, concurrency=4, duration=0.3)
    deep = [row for row in requests(result) if row["turn"] > 1]
    assert deep
    assert all(row["cached_tokens"] >= 192 for row in deep)


def test_images_that_the_server_drops_make_the_cell_suspect(sim):
    cell = only(run(sim(faults=["ignore-images"]), images=1, image_size=64, requests=2))
    assert "images_ignored" in cell["suspect_for"]


def test_images_that_nobody_counted_are_unchecked(sim):
    cell = only(run(sim(faults=["no-usage"]), images=1, image_size=64, requests=2))
    assert cell["image_tokens"] is None
    assert "images_ignored" in column(cell["unchecked"], "code")


def test_a_model_of_text_alone_is_told_before_any_load(fake):
    def generate(body):
        return (400, {"message": "not multimodal"}) if urls_in(body) else reply("a")

    with pytest.raises(LlmloadError, match=r"1 image of 64x64.*not multimodal.*takes images"):
        run(fake(PLAIN_ROUTES | {CHAT: generate}).url, images=1, image_size=64, out="run")
    assert not Path("run").exists()


def test_images_take_their_part_of_the_limit(sim):
    with pytest.raises(UsageError, match="they take 1,024 tokens"):
        run(sim("--context-limit", 1100), images=1)


def said(*parts):
    return {"messages": [{"role": "user", "content": [{"type": "text", "text": "What?"}, *parts]}]}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "What?", "image": "a.png"},
        {"question": "What?", "Image Path": "inner\\b.png"},
        {"prompt": "What?", "images": ["c.png"]},
        {"prompt": "What?", "images": "['a.png']"},
        {"prompt": "What?", "image_url": PNG_URL},
        {"prompt": "What?", "image": PNG_BASE64},
        {"prompt": "What?", "image": {"bytes": None, "path": "a.png"}},
        {"image": "a.png", "conversations": [{"from": "human", "value": "<image>\nWhat?"}]},
        said({"type": "image_url", "image_url": {"url": PNG_URL}}),
        said({"type": "image_url", "image_url": "a.png"}),
        said({"type": "input_image", "image_url": PNG_URL}),
        said({"type": "image", "source": {"type": "base64", "data": PNG_BASE64}}),
        said({"type": "image", "image": "a.png"}),
        said({"type": "image"}) | {"images": ["a.png"]},
    ],
)
def test_a_row_s_image_in_any_usual_form_is_sent_as_it_is(fake, row):
    for name in ("a.png", "inner/b.png", "images/c.png"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(png())
    server = fake(PLAIN_ROUTES)
    result = run(server.url, dataset=jsonl(row, name="data/rows.jsonl"), cache="keep", max_tokens=7)
    (body,) = [body for body in server.bodies if body["max_tokens"] == 7]
    assert (
        body["messages"] == said({"type": "image_url", "image_url": {"url": PNG_URL}})["messages"]
    )
    assert not any("Not used" in note for note in result.info["notes"])


@ALL_THREE
def test_the_cost_of_a_parquet_file_s_images_and_their_repeats_are_said(sim, endpoint):
    images = [{"bytes": png(side), "path": "gone.png"} for side in (64, 128)]
    pyarrow.parquet.write_table(pa.table({"question": ["A?", "B?"], "image": images}), "a.parquet")
    result = run(sim(), endpoint=endpoint, dataset="a.parquet", max_tokens=2, requests=4)
    assert (only(result)["images"], only(result)["image_tokens"]) == (1, (4 + 16) / 2)
    assert "images_repeated" in only(result)["suspect_for"]
    assert llmload.analyse(result.path).cells["image_tokens"].to_pylist() == [10]


@pytest.mark.parametrize("count", [0, 2])
def test_generated_images_replace_a_dataset_s_own(fake, count):
    server = fake(PLAIN_ROUTES)
    rows = [said({"type": "image_url", "image_url": {"url": PNG_URL}}) | {"image": "gone.png"}]
    size = {"image_size": 32} if count else {}
    run(server.url, dataset=jsonl(*rows), images=count, **size)
    assert [decoded(url).format for url in urls_in(server.bodies[-1])] == ["JPEG"] * count


def test_a_column_of_that_name_with_no_image_stays_unused(sim):
    dataset = jsonl({"prompt": "Fix it", "image": "python:3.11"})
    assert "image" in run(sim(), dataset=dataset, max_tokens=2).info["notes"][0]


@pytest.mark.parametrize(
    ("name", "complaint"), [("gone.png", "there is no image"), ("key.png", "is not a JPEG")]
)
def test_a_file_that_is_no_image_is_never_sent(fake, name, complaint):
    Path("key.png").write_text(json.dumps({"secret": 1}))
    server = fake(PLAIN_ROUTES)
    dataset = jsonl({"prompt": "A"}, {"prompt": "B", "image": name})
    with pytest.raises(UsageError, match=f"line 2: .*{complaint}.*--images 0"):
        run(server.url, dataset=dataset)
    assert not server.seen


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"images": 1, "image_size": "big"}, "like 1024x768"),
        ({"images": 1, "image_size": "8x8"}, "from 32 to 4096"),
        ({"images": 1, "image_size": "99999x64"}, "from 32 to 4096"),
        ({"image_size": "64x64"}, "needs --images"),
        ({"images": 1, "endpoint": "completions"}, "needs --endpoint chat"),
        ({"images": 1000}, "256"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        run("127.0.0.1:9", **settings)


@pytest.mark.parametrize("load", [{"requests": 2}, {"requests": 4, "cache": "keep"}])
def test_images_that_go_once_or_are_meant_to_be_kept_are_not_suspect(sim, load):
    Path("a.png").write_bytes(png(64))
    rows = jsonl(*[{"prompt": "A?", "image": "a.png"}] * 2)
    assert "images_repeated" not in codes(only(run(sim(), dataset=rows, max_tokens=2, **load)))


def test_the_images_of_a_batch_for_another_api_have_their_cost(sim):
    url = f"data:image/png;base64,{base64.b64encode(png(64)).decode()}"
    content = [{"type": "input_text", "text": "A?"}, {"type": "input_image", "image_url": url}]
    row = {"url": "/v1/responses", "body": {"input": [{"role": "user", "content": content}]}}
    result = run(sim(), endpoint="responses", dataset=jsonl(row), max_tokens=2, requests=1)
    assert only(result)["image_tokens"] == 4


def test_a_server_that_refuses_a_dataset_s_images_is_told_of_the_way_out(fake):
    def text_alone(body):
        return (400, {"message": "no images"}) if "image_url" in str(body) else reply("a", "b")

    rows = jsonl({"prompt": "A?", "image_url": "https://example.invalid/a.png"})
    result = run(fake(PLAIN_ROUTES | {CHAT: text_alone}).url, dataset=rows, requests=1)
    assert any("--images 0" in note for note in result.info["notes"])


def local_url(name):
    return f"file://{Path(name).resolve()}"


@pytest.mark.parametrize(
    ("row", "images"),
    [
        (lambda: {"text": "A?", "file_name": "é.png"}, 1),
        (lambda: {"text": "A?", "file_name": "gone.png"}, None),
        (lambda: {"text": "A?", "image": "e\u0301.png"}, 1),
        (lambda: {"text": "A?", "image": "gone.png", "decoded_image": {"path": "é.png"}}, 1),
        (lambda: {"role": "user", "content": [{"type": "image", "image": local_url("é.png")}]}, 1),
    ],
)
def test_common_layouts_and_rows_that_share_an_image(sim, row, images):
    Path("é.png").write_bytes(png(64))
    result = run(sim(), dataset=jsonl(row(), row()), max_tokens=2)
    assert (only(result)["images"], only(result)["failed_requests"]) == (images, 0)
    assert any("the same image" in note for note in result.info["notes"]) == bool(images)

"""Learns what an image adds to a prompt, from the server's count of one with and one without."""

from collections.abc import Sequence

from llmload.base.errors import LlmloadError
from llmload.base.jsonvalue import JsonObject
from llmload.base.units import show_count
from llmload.measure.probe import Probe, send
from llmload.measure.rig import Rig
from llmload.model.events import Listener, ReportNote
from llmload.model.inputs import Images
from llmload.protocols.chat_form import body_without_images, images_of_body, user_says, with_images
from llmload.workloads.prompts.images import URL_HEADING, images_for
from llmload.workloads.prompts.writer import Block
from llmload.workloads.requests import RequestMaker

_ROW_REFUSED = (
    "The server refuses a row of the dataset that has images. To send the text alone, "
    "give --images 0."
)


def _send(rig: Rig, maker: RequestMaker, body: JsonObject) -> Probe:
    return send(rig, maker.whole_request(body, 1, forced=False))


def _learn(rig: Rig, maker: RequestMaker, bodies: Sequence[JsonObject]) -> Probe | None:
    """Sets `maker.tokens_an_image`, if the server counts prompts. Returns any refused probe."""
    tokens = 0
    for body in bodies:
        whole = _send(rig, maker, body)
        if whole.was_refused:
            return whole
        text_alone = _send(rig, maker, body_without_images(body))
        if not (whole.prompt_tokens and text_alone.prompt_tokens):
            return None
        tokens += max(whole.prompt_tokens - text_alone.prompt_tokens, 0)
    maker.tokens_an_image = tokens / sum(len(images_of_body(body)) for body in bodies)
    return None


def learn_generated_images(rig: Rig, images: Images) -> None:
    """Before any load. These images are in no later request."""
    for maker in rig.makers.all:
        own = images_for(maker.prompts, Block("cost of images"), images)
        urls = [URL_HEADING + image.base64(0) for image in own]
        body = maker.api.prompt_fields(with_images(user_says(maker.prompts.smallest_text()), urls))
        # A gateway may fail once for no cause of the request's.
        if _learn(rig, maker, [body]) and (refused := _learn(rig, maker, [body])):
            what = f"{show_count(images.count, 'image')} of {images.size}"
            raise LlmloadError(
                rig.server.client.secrets.scrub(
                    f"The server refuses a prompt with {what} for {maker.api.model!r} "
                    f"({refused.error}). Serve a model that takes images, or lower --images or "
                    "--image-size."
                )
            )


def learn_dataset_images(rig: Rig, sent: Sequence[JsonObject], listen: Listener) -> None:
    """After a load that `sent` these, so that no probe puts a row's images in a cache before it."""
    for maker in rig.makers.all:
        if sent and maker.tokens_an_image is None and _learn(rig, maker, sent):
            listen(ReportNote(_ROW_REFUSED))

"""Made-up photographs. The core holds their parts, and joins a new image for each request."""

from functools import cache

from llmload._core import Album, Image
from llmload.model.inputs import Images, ImageSize
from llmload.workloads.prompts.writer import Block, PromptWriter

#: What comes before an image's base64 in its URL.
URL_HEADING = "data:image/jpeg;base64,"


@cache
def album_of(size: ImageSize) -> Album:
    """It takes a moment to make, so ask for it before a load starts."""
    return Album(size.width, size.height, 0)


def images_for(prompts: PromptWriter, whole: Block, images: Images) -> list[Image]:
    """Those of the prompt with this block. As its tag is, they are new in each run."""
    keys = (prompts.fresh_key(f"{whole.name}/image {number}") for number in range(images.count))
    return [album_of(images.size).image(key, whole.variants is None) for key in keys]

"""A chart's shading as a small PNG, a pixel for each value."""

import base64
from dataclasses import dataclass

import numpy as np

from llmload.reports import png
from llmload.reports.plots import Shading

#: From nothing to the most. It grows lighter all the way, so it reads with no sense of hue.
_RAMP = np.array([(22, 20, 58), (36, 88, 166), (72, 178, 206), (250, 240, 150)])
_OPAQUE = 255


@dataclass(frozen=True)
class Image:
    url: str
    most: float

    @property
    def gradient(self) -> str:
        return ", ".join(f"rgb({red} {green} {blue})" for red, green, blue in _RAMP)


def image_of(shading: Shading) -> Image:
    from_the_top = shading.values[::-1]
    values = np.nan_to_num(from_the_top)
    most = float(values.max()) or 1
    stops = np.linspace(0, most, len(_RAMP))
    channels = [np.interp(values, stops, channel) for channel in _RAMP.T]
    pixels = np.dstack([*channels, _OPAQUE * ~np.isnan(from_the_top)]).astype(np.uint8)
    encoded = png.of_rgba(pixels.shape[1], [row.tobytes() for row in pixels])
    return Image(f"data:image/png;base64,{base64.b64encode(encoded).decode()}", most)

"""The view's styles. Each reads on a light and on a dark terminal, and none alone says anything."""

import math

BOLD = "1"
FAINT = "2"
ACCENT = "38;5;33"
STRONG = f"{BOLD};{ACCENT}"
WARNING = "1;38;5;166"
CURRENT = "1;7"

_BLACK, _WHITE = 16, 231
#: Blues of the 256 colours, from slow to fast, each with the text that it can carry.
_BLUES = ((153, _BLACK), (117, _BLACK), (75, _BLACK), (33, _BLACK), (26, _WHITE), (19, _WHITE))
RAMP = tuple(f"48;5;{blue};38;5;{text}" for blue, text in _BLUES)
#: The ramp covers at least this ratio, so that noise between two cells does not span it.
_LEAST_RATIO = 2.0


def heat(value: float, lowest: float, highest: float) -> str:
    """On a scale of ratios, as speeds differ by orders of magnitude."""
    if value <= lowest or lowest <= 0:
        return RAMP[0]
    share = math.log(value / lowest) / math.log(max(highest / lowest, _LEAST_RATIO))
    return RAMP[min(int(share * len(RAMP)), len(RAMP) - 1)]

"""A flag that knows its place in the help. Both the settings and the simulator make them."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import click


class TopicOption(click.Option):
    def __init__(self, names: Sequence[str], *, topic: Enum, **more: Any) -> None:
        """A topic's value is its heading, and its place in its enumeration is the heading's."""
        super().__init__(names, **more)
        self.topic = topic

    def get_help_extra(self, ctx: click.Context) -> "click.types.OptionHelpExtra":
        extra = super().get_help_extra(ctx)
        # Bounds such as 1e12 are no help, and the error for a value beyond them states them.
        extra.pop("range", None)
        return extra

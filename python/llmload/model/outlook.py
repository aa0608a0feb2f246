"""What a tuning would do, for `--dry-run`."""

from msgspec import Struct

from llmload.model.tuning import Values


class Outlook(Struct, frozen=True, kw_only=True):
    #: Of each configuration.
    values: list[Values]
    commands: list[str]
    fewest_launches: int
    most_launches: int
    #: Of one launch. None if only the server's speed sets it.
    measuring_s: float | None
    #: Its steps go on until they have enough requests.
    is_a_search: bool
    missing_programs: list[str]

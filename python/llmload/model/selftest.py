"""What the self-test found."""

from dataclasses import dataclass

#: A stage was carried if it lost no token, and timed 99% of them this well.
_CARRIED_ERROR_US = 1000


@dataclass(frozen=True)
class Stage:
    streams: int
    tok_s: float
    cpu_us_per_token: float
    kernel_stamped: bool
    lost_tokens: int = 0
    #: None for a paced stage, whose streams send one request each.
    req_s: float | None = None
    #: Against the simulator's own send times; None for an unpaced stage.
    error_p50_us: float | None = None
    error_p99_us: float | None = None

    @property
    def carried(self) -> bool:
        is_exact = self.error_p99_us is not None and self.error_p99_us < _CARRIED_ERROR_US
        return is_exact and not self.lost_tokens


@dataclass(frozen=True)
class SelfTest:
    #: With ever more streams.
    paced: list[Stage]
    #: Both are unpaced: one finds the most tokens a second, and one the most requests.
    long_replies: Stage
    short_requests: Stage
    open_files: int | None
    most_streams: int
    cores: int

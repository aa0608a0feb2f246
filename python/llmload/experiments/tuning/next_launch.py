"""Which configuration a tuning launches next. It follows from the results alone, so it resumes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llmload.analysis.tuning.noise import may_catch_up, pooled_noise, ties_of
from llmload.analysis.tuning.ranking import best_first
from llmload.analysis.tuning.samples import Samples
from llmload.model.tuning import Values

#: Under a budget, this share of a grid can be contenders, or this many if that is more.
_CONTENDING_SHARE = 0.25
_FEW_CONTENDERS = 8
#: A budget that cannot hold the whole grid keeps this share of its launches for repeats.
_SHARE_FOR_REPEATS = 0.25
#: One that is behind by this many times the noise's reach is a clear loser, whatever else holds.
_DOUBT = 2
#: Draws the effect of a value that was seen little towards none.
_RIDGE = 0.1


@dataclass(frozen=True)
class Schedule:
    #: Of each configuration, in the grid's order.
    values: Sequence[Values]
    repeat: int

    def launches_due(self, grid: Sequence[Samples]) -> int:
        """With no budget."""
        return sum(max(self.repeat - one.launches, 0) for one in grid if one.may_win)

    def next_in_full(self, grid: Sequence[Samples]) -> int | None:
        """Every configuration in rounds. Each round starts further on, to spread any drift."""
        count = len(grid)
        # A shift of one less than the grid would launch a configuration twice in a row.
        shift = min(count // self.repeat, max(count - 2, 0))

        def turn(samples: Samples) -> tuple[int, int]:
            return samples.launches, (samples.configuration - samples.launches * shift) % count

        due = [one for one in grid if one.launches < self.repeat and one.may_win]
        return min(due, key=turn).configuration if due else None

    @property
    def _most_contenders(self) -> int:
        return max(_FEW_CONTENDERS, int(_CONTENDING_SHARE * len(self.values)))

    @property
    def most_repeats(self) -> int:
        """Under a budget, over the whole grid."""
        return min(self._most_contenders, len(self.values)) * (self.repeat - 1)

    def next_in_budget(self, grid: Sequence[Samples], affordable: int | None) -> int | None:
        """Each configuration once, then the contenders. There is time for `affordable` more."""
        untried = [one.configuration for one in grid if not (one.launches or one.was_cut)]
        if not untried:
            repeated = self._next_repeat(grid)
            # One that was slow to start may never do so, and take all the time that is left.
            slow = (one.configuration for one in grid if not one.launches)
            return next(slow, None) if repeated is None else repeated
        if affordable is not None:
            in_all = affordable + sum(one.launches for one in grid)
            is_time_to_repeat = affordable <= min(_SHARE_FOR_REPEATS * in_all, self.most_repeats)
            if is_time_to_repeat and len(untried) > affordable:
                repeated = self._next_repeat(grid, only_if_close=True)
                if repeated is not None:
                    return repeated
        return self._most_promising(grid, untried)

    def _next_repeat(self, grid: Sequence[Samples], *, only_if_close: bool = False) -> int | None:
        if sum(max(one.launches - 1, 0) for one in grid) >= self.most_repeats:
            return None
        # A suspect launch may have been a bad spell.
        able = [one for one in best_first(grid) if one.may_win and one.scores]
        if not able:
            return None
        leader, noise = able[0], pooled_noise(grid)
        if only_if_close and not any(may_catch_up(leader, one, noise) for one in able[1:]):
            return None
        front = sorted(able, key=lambda one: (one is not leader, -one.score))
        front = [one for one in front[: self._most_contenders] if one.launches < self.repeat]
        contenders = [one for one in front if may_catch_up(leader, one, noise)]
        # With few repeats, the report would call these tied. One more may part them.
        tied = ties_of(leader, able, noise)
        in_doubt = [
            one for one in front if one in tied and may_catch_up(leader, one, noise, _DOUBT)
        ]
        due = contenders or in_doubt
        return min(due, key=lambda one: one.launches).configuration if due else None

    def _most_promising(self, grid: Sequence[Samples], untried: Sequence[int]) -> int:
        """First those that show every value twice; then the best, if settings' effects add up."""
        tried = [one for one in grid if one.launches]
        seen = Counter(pair for one in tried for pair in self.values[one.configuration].items())

        def novelty(configuration: int) -> tuple[int, int]:
            own = self.values[configuration].items()
            likeness = (len(own & self.values[one.configuration].items()) for one in tried)
            return sum(max(2 - seen[pair], 0) ** 2 for pair in own), -max(likeness, default=0)

        if not tried or any(seen[pair] < 2 for one in untried for pair in self.values[one].items()):
            return max(untried, key=novelty)
        predicted = self._predicted_scores(tried)
        return max(untried, key=lambda configuration: predicted[configuration])

    def _predicted_scores(self, tried: Sequence[Samples]) -> list[float]:
        """One that cannot win counts as the worst that can."""
        pairs = list(dict.fromkeys(pair for own in self.values for pair in own.items()))
        has_value = np.array(
            [[pair in own.items() for pair in pairs] for own in self.values], float
        )
        worst = min((one.score for one in tried if one.status == "valid"), default=0.0)
        scores = np.array([one.score if one.status == "valid" else worst for one in tried])
        known = has_value[[one.configuration for one in tried]]
        normal = known.T @ known + _RIDGE * np.eye(len(pairs))
        effects = np.linalg.solve(normal, known.T @ (scores - scores.mean()))
        return list(has_value @ effects)

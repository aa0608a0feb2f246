"""Settles a synthetic workload's sizes against the model's limit."""

from msgspec import structs

from llmload.base.errors import UsageError
from llmload.base.units import show_count
from llmload.model.lengths import Length
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import SyntheticTraffic
from llmload.workloads.sources.base import DEFAULT_REPLY_TOKENS, NO_LIMIT, Outline, habits_of

_DEFAULT_PROMPT_TOKENS = 1024
_DEFAULT_TURN_TOKENS = 64
#: A `--workload` is scaled until its mean conversation takes this share of the model's limit...
_FITTING_SHARE = 0.9
#: ...and refused if that leaves less than this share of its sizes.
_LEAST_SCALE = 0.005
#: The field of the traffic that each setting of a size fills.
_SIZES = {
    "prompt_tokens": "prompt_tokens",
    "max_tokens": "reply_tokens",
    "turn_tokens": "turn_tokens",
}


def _mean_conversation(traffic: SyntheticTraffic, turns: float) -> float:
    """Its tokens, at the end of that turn."""
    added = Length.of(traffic.turn_tokens).mean
    return traffic.prompt_tokens.mean + turns * traffic.reply_tokens.mean + (turns - 1) * added


def _longest_conversation(traffic: SyntheticTraffic) -> int:
    """Of those that were asked for outright."""
    turns = Length.of(traffic.turns).must_fit
    later = (turns - 1) * Length.of(traffic.turn_tokens).must_fit
    return traffic.prompt_tokens.must_fit + turns * traffic.reply_tokens.must_fit + later


def _percent(scale: float) -> str:
    return f"{scale * 100:.2g}%"


class SyntheticWorkload:
    def __init__(self, settings: LoadSettings) -> None:
        self._settings = settings

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> SyntheticTraffic:
        asked = self._as_asked(context_limit or NO_LIMIT, name)
        return self._scaled(asked, self._scale(asked))

    def _as_asked(self, limit: int, name: str) -> SyntheticTraffic:
        settings = self._settings
        prefix = settings.prefix_tokens or 0
        default_prompt = Length.fixed(prefix + min(_DEFAULT_PROMPT_TOKENS, limit // 4))
        default_reply = Length.fixed(min(DEFAULT_REPLY_TOKENS, limit // 4))
        return SyntheticTraffic(
            name=name,
            prompt_tokens=settings.prompt_tokens or default_prompt,
            reply_tokens=settings.max_tokens or default_reply,
            prefix_tokens=prefix,
            prefix_groups=settings.prefix_groups or 1,
            turns=settings.turn_count,
            turn_tokens=settings.turn_tokens or _DEFAULT_TURN_TOKENS,
            think_s=settings.pause,
            context_limit=limit,
            images=settings.generated_images,
        )

    def _scaled(self, traffic: SyntheticTraffic, scale: float) -> SyntheticTraffic:
        """A size that a flag gave stays as it is."""
        own = self._settings.from_workload
        if scale == 1:
            return traffic
        sizes: dict[str, Length | int] = {
            field: Length.of(getattr(traffic, field)).scaled(scale)
            for setting, field in _SIZES.items()
            if setting in own
        }
        if {"prefix_tokens", "prompt_tokens"} <= own:
            sizes["prefix_tokens"] = int(traffic.prefix_tokens * scale)
        return structs.replace(traffic, **sizes)

    def _scale(self, asked: SyntheticTraffic) -> float:
        turns = Length.of(asked.turns).must_fit
        whole = _mean_conversation(asked, turns)
        by_flags = _mean_conversation(self._scaled(asked, 0), turns)
        room = _FITTING_SHARE * asked.context_limit
        if whole <= room or whole == by_flags:
            return 1
        scale = (room - by_flags) / (whole - by_flags)
        if scale < _LEAST_SCALE:
            raise UsageError(
                f"A conversation of --workload {self._settings.workload} takes about "
                f"{whole:,.0f} tokens, and the model's limit is {asked.context_limit:,}. It would "
                f"keep under {_percent(_LEAST_SCALE)} of its sizes, so it is not scaled to fit. "
                "Serve a longer context, or lower --turns and any sizes that you gave."
            )
        return scale

    def outline(self, context_limit: int | None) -> Outline:
        settings = self._settings
        traffic = self.traffic(context_limit, "", 0)
        prompt = traffic.prompt_tokens
        reply = traffic.reply_tokens
        if traffic.prefix_tokens >= prompt.must_fit:
            raise UsageError(
                f"--prefix-tokens {traffic.prefix_tokens:,} is part of the prompt. "
                "Raise --prompt-tokens above it."
            )
        longest = _longest_conversation(traffic)
        if longest > traffic.context_limit:
            flags = "--prompt-tokens, --turns" if settings.has_turns else "--prompt-tokens"
            raise UsageError(
                f"A request would need {longest:,} tokens, and the model's limit is "
                f"{traffic.context_limit:,}. Lower {flags} or --max-tokens."
            )
        description = f"Synthetic: prompts of {prompt} tokens, replies of {reply}"
        if settings.has_turns:
            description += f", later turns of {traffic.turn_tokens}"
        if traffic.prefix_tokens:
            groups = show_count(traffic.prefix_groups, "group")
            description += f", {traffic.prefix_tokens:,} shared in {groups}"

        scale = self._scale(self._as_asked(traffic.context_limit, ""))
        sizes = (prompt, reply, Length.of(traffic.turn_tokens))
        mean_turn = (settings.turn_count.mean + 1) / 2
        return Outline(
            description=description,
            typical_tokens=round(_mean_conversation(traffic, mean_turn)),
            longest_prompt=longest,
            method=self._fit_in_words(scale, context_limit),
            habits=habits_of(settings, reply.mean, is_uneven=any(one.has_a_tail for one in sizes)),
            caveat=f"scaled to {_percent(scale)} of their usual sizes" if scale < 1 else None,
        )

    def _fit_in_words(self, scale: float, context_limit: int | None) -> dict[str, str]:
        if not self._settings.workload:
            return {}
        if context_limit is None:
            fit = "Not scaled, as the model's limit is unknown (--context-limit sets it)"
        elif scale == 1:
            fit = "Not scaled: the mean conversation fits the model's limit"
        else:
            fit = (
                f"Scaled to {_percent(scale)}, so that the mean conversation takes "
                f"{_FITTING_SHARE:.0%} of the model's limit"
            )
        return {"Sizes": fit}

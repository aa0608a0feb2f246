"""Checks that the prompts were the size that was meant, and cached only where that was meant."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import PASSED, Answer, Failed
from llmload.analysis.facts import ColdStart, ImageCost, RepeatedImages, WarmSamples, WrongPrompts
from llmload.base.units import show_count
from llmload.model.observation import Warming
from llmload.model.server import Deployment


def cache_warm(samples: WarmSamples) -> Answer:
    if not samples.warm:
        return PASSED
    return Failed(
        f"{samples.warm} of {show_count(samples.samples, 'prefill sample')} came from the cache, "
        f"up to {samples.highest_cached_share:.0%} of a prompt. "
        "Turn off any cache that matches beyond a prefix."
    )


def cache_cold(start: ColdStart, deployment: Deployment | None) -> Answer:
    if not start.is_cold:
        return PASSED
    evidence = "The prompts were read again"
    if start.cached_share is not None:
        evidence += f" (only {start.cached_share:.0%} of their tokens were cached)"
    if deployment and deployment.has_several_caches:
        cause = "Each replica or rank has its own cache, and they may have reached another."
    else:
        cause = "Turn on prefix caching, or if there are replicas, route by prefix."
    return Failed(f"{evidence}, so TTFT includes prefill. {cause}", suspect=False)


def unwarmed(warming: Warming) -> Answer:
    if not warming.failed:
        return PASSED
    first = f" The first: {warming.first_error.rstrip('.')}." if warming.first_error else ""
    return Failed(
        f"{warming.failed:,} of {show_count(warming.requests, 'request')} that warm the users' "
        f"histories failed, so those users started cold.{first} Check the server's log."
    )


def images_ignored(cost: ImageCost) -> Answer:
    if cost.least_tokens >= thresholds.LEAST_IMAGE_TOKENS:
        return PASSED
    return Failed(
        f"By the server's count, an image adds {cost.least_tokens:.0f} tokens to a prompt, so it "
        "may drop them unseen. Serve a model that takes images, and check any gateway."
    )


def images_repeated(repeated: RepeatedImages) -> Answer:
    if not repeated.in_a_cold_load:
        return PASSED
    return Failed(
        "The dataset ran out, and its images went again unchanged, so the server may not have "
        "encoded them. Give more rows, or --images for new ones, or --cache keep to allow it."
    )


def prompt_size(wrong: WrongPrompts) -> Answer:
    if not wrong.count:
        return PASSED
    return Failed(
        f"{show_count(wrong.count, 'prompt')} had the wrong size: the server counted "
        f"{wrong.counted:,} tokens where we meant {wrong.meant:,}. "
        "If it cuts prompts, raise its context size; else give --tokenizer."
    )

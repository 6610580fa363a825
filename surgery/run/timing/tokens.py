"""Time a decoder as its users count: the time to the first token, and tokens a second."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surgery.run.failure import Failure
from surgery.run.inputs.feeds import Trials
from surgery.run.runner import Feed, Result
from surgery.run.timing import workload
from surgery.run.timing.latency import LEAST_ROUNDS, Latency, TokenTimes
from surgery.run.timing.loaded_models import MOST_ROUNDS, LoadedModels, RuntimeFailedError


def with_token_times(
    found: Latency,
    stage: LoadedModels,
    slots: Mapping[str, int],
    feed: Feed,
    trials: Trials,
    seconds: float,
    *,
    rounds: tuple[int, int] = (LEAST_ROUNDS, MOST_ROUNDS),
    prompt_length: int = workload.PROMPT_LENGTH,
) -> Latency:
    """`found`, which was measured on `feed`, with the token times if the models are decoders."""
    if (prompter := trials.prompter) is None:
        return found

    def run(given: Mapping[str, Any]) -> Result:
        try:
            return [stage.run(slot, dict(given)) for slot in slots.values()][0]  # noqa: RUF015  (each has to take it)
        except RuntimeFailedError as error:
            return Failure(str(error))

    stage.runner.tell("Timing the first token and the next")
    if (feeds := workload.prompt_and_step(trials, run, prompt_length)) is None:
        return found
    prompt, step = feeds
    first = stage.time(slots, prompt, seconds / 2, *rounds)
    if prompter.cached(feed) and feed[prompter.decoder.tokens.name].shape[1] == 1:
        step, following = feed, found
    else:
        following = stage.time(slots, step, seconds / 2, *rounds)
    sizes = prompter.mask_of(prompt).shape[1], prompter.cached(step), len(prompter.mask_of(step))
    return replace(found, tokens=TokenTimes(first, following, *sizes))

"""Choose the runs that a decoder is checked on. Every cache in them is one that the model itself has filled."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from surgery.run.failure import Failure
from surgery.run.inputs.decoder import Decoder, decoder_of
from surgery.run.inputs.given import Point
from surgery.run.inputs.prompts import Prompter, left_padded
from surgery.run.inputs.samples import Draw, padded
from surgery.run.inputs.trial import Trial
from surgery.run.measure import Array
from surgery.run.program import Program
from surgery.run.runner import Feed, Run

_SHORT_CACHE = 6


class DecoderTrials:
    def __init__(self, program: Program, decoder: Decoder, run: Run, seed: int) -> None:
        self.program, self.decoder, self.run = program, decoder, run
        self._seeds = itertools.count(seed * 10_000)

    @staticmethod
    def of(program: Program, run: Run, seed: int) -> DecoderTrials | None:
        decoder = decoder_of(program)
        return DecoderTrials(program, decoder, run, seed) if decoder else None

    def generated(self) -> list[Trial]:
        """Several tokens on a cache, one on a cache, and a prefill. Empty unless the last two run."""
        prefill = self._trial(padded((3, 11)), 0) or self._trial(left_padded([1]), 0)
        decode = self._trial(left_padded([17, 12]), 1, case=1) or self._trial(left_padded([3]), 1, case=1)
        several = self._trial(left_padded([_SHORT_CACHE]), 5, case=2)
        return [trial for trial in (several, decode, prefill) if trial] if prefill and decode else []

    def continuing(self, trials: Sequence[Trial]) -> list[Trial]:
        """Where the user gave only prompts, the step that follows the first, so that the cache is read too."""
        prompter = self.prompter({})
        if self.decoder.logits is None or any(prompter.cached(trial.feed) for trial in trials):
            return []
        for trial in trials:
            if trial.source == "given" and prompter.is_prompt(trial.feed) and not isinstance(trial.outputs, Failure):
                chosen = prompter.last_logits(trial.feed, trial.outputs).argmax(-1)
                following = self._ran("continued", prompter.after_token(trial.feed, trial.outputs, chosen))
                return [following] if following else []
        return []

    def at_shapes(self, point: Point, sizes: Mapping[str, int], source: str) -> list[Trial]:
        """Trials at the user's shapes, whose `sizes` settle the rest. A cache left open is tried empty and filled."""
        decoder = self.decoder
        mask = point.get(decoder.mask.name) if decoder.mask else None
        cached = next((point[name][axis] for name, axis in decoder.growing if name in point), None)
        rows, length = (sizes.get(dim) if isinstance(dim, str) else dim for dim in (decoder.tokens.dims or ())[:2])
        count = length or (mask[1] - cached if mask and cached is not None else 1)
        caches = [cached] if cached is not None else [mask[1] - count] if mask else [0, _SHORT_CACHE]
        trials = []
        for each in caches if count > 0 and caches[0] >= 0 else ():
            longest = each or count
            seen = left_padded([longest - row % 3 * (longest // 3) for row in range(rows or 1)])
            trials.append(self._trial(seen, count if each else 0, sizes=sizes, source=source))
        return [t for t in trials if t and all(t.feed[name].shape == shape for name, shape in point.items())]

    def prompter(self, sizes: Mapping[str, int], case: int = 0) -> Prompter:
        return Prompter(self.program, self.decoder, Draw(sizes, next(self._seeds), case=case))

    def _trial(
        self, mask: Array, count: int, *, case: int = 0, sizes: Mapping[str, int] = {}, source: str = "generated"
    ) -> Trial | None:
        """`count` tokens after those of `mask`, or with a count of 0, those alone. None if the model refuses it."""
        prompter = self.prompter(sizes, case)
        return self._ran(source, prompter.on_cache(self.run, mask, count) if count else prompter.prefill(mask))

    def _ran(self, source: str, feed: Feed | Failure) -> Trial | None:
        if isinstance(feed, Failure) or isinstance(outputs := self.run(feed), Failure):
            return None
        return Trial(source, feed, outputs)

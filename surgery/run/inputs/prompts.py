"""Feeds for a decoder, as in real use: a prompt on an empty cache, then tokens on the cache that it returned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surgery.run.failure import Failure
from surgery.run.inputs.decoder import Decoder
from surgery.run.inputs.ports import Port, axes_of
from surgery.run.inputs.samples import Draw, sample, shape_of
from surgery.run.measure import Array, widen
from surgery.run.program import Program
from surgery.run.runner import Feed, Run

_OTHER_SIZES = (10, 13, 7)  # such as an encoder's length, by the draw's case
_LONGEST_PREFILL = 32  # a longer cache repeats one of this length, which saves a long run


def left_padded(lengths: Sequence[int]) -> Array:
    """The mask of a batch of prompts with these lengths."""
    return (np.arange(max(lengths), 0, -1) <= np.array(lengths)[:, None]).astype(np.int64)


@dataclass(frozen=True)
class Generation:
    prompt: Feed
    logits: Array  # [row, step, id], from which each new token is chosen

    @property
    def tokens(self) -> Array:
        return np.asarray(self.logits.argmax(-1))


class Prompter:
    """Makes a decoder's feeds. `draw` gives the seed, and the sizes that are neither the batch nor a length."""

    def __init__(self, program: Program, decoder: Decoder, draw: Draw) -> None:
        self.program, self.decoder, self.draw = program, decoder, draw
        self.axes = axes_of(program, list(decoder.ports))
        self.batch, self.length = (decoder.tokens.dims or [])[:2]

    def resized(self, sizes: Mapping[str, int]) -> Prompter:
        return Prompter(self.program, self.decoder, replace(self.draw, sizes=sizes))

    def fitted(self, mask: Array) -> Array:
        """A prompt's mask, with the rows and the length that the model fixes."""
        rows = self.batch if isinstance(self.batch, int) else len(mask)
        length = self.length if isinstance(self.length, int) else mask.shape[1]
        return np.asarray(mask[np.arange(rows) % len(mask)][:, np.clip(np.arange(-length, 0), -mask.shape[1], -1)])

    def prefill(self, mask: Array) -> Feed:
        """A first run. A model that has no mask gets no padding."""
        mask = self.fitted(mask)
        feed = self._sample(*mask.shape)
        for name, axis in self.decoder.growing:
            feed[name] = feed[name].take([], axis)
        return self._placed(feed, mask, 0)

    def after(self, feed: Feed, outputs: Mapping[str, Array], tokens: Array) -> Feed:
        """The run that follows one, with these new tokens."""
        first, following = self.cached(feed) == 0, feed | {self.decoder.tokens.name: tokens}
        for past, present, axis in self.decoder.caches:
            if first or axis is not None:
                following[past] = outputs[present]
        return self._continued(following, self.mask_of(feed))

    def on_cache(self, run: Run, mask: Array, count: int) -> Feed | Failure:
        """`count` new tokens, on a cache that the model has filled itself and that `mask` covers."""
        first = self.prefill(mask[:, :_LONGEST_PREFILL])
        if isinstance(outputs := run(first), Failure):
            return outputs
        rows = len(first[self.decoder.tokens.name])
        later = Prompter(self.program, self.decoder, replace(self.draw, seed=self.draw.seed + 5000))
        feed = self.after(first, outputs, later._sample(rows, count)[self.decoder.tokens.name])
        for name, axis in self.decoder.growing:
            if feed[name].shape[axis]:
                feed[name] = feed[name].take(np.arange(mask.shape[1]), axis, mode="wrap")
        return self._continued(feed, mask[np.arange(rows) % len(mask)])

    def generate(self, run: Run, prompt: Feed, steps: int, forced: Array | None = None) -> Generation | Failure:
        """Decode greedily. `forced` tokens are fed in place of the model's own, so that two models stay in step."""
        feed, rows = prompt, []
        for step in range(steps):
            if isinstance(outputs := run(feed), Failure):
                return replace(outputs, message=f"at new token {step + 1}: {outputs.message}")
            rows.append(self.last_logits(feed, outputs))
            feed = self.after_token(feed, outputs, rows[-1].argmax(-1) if forced is None else forced[:, step])
        return Generation(prompt, np.stack(rows, 1))

    def last_logits(self, feed: Feed, outputs: Feed) -> Array:
        logits = widen(outputs[self.decoder.logits or ""])
        return logits.reshape(len(feed[self.decoder.tokens.name]), -1, logits.shape[-1])[:, -1].copy()

    def after_token(self, feed: Feed, outputs: Feed, chosen: Array) -> Feed:
        """The run that follows one, with one chosen id for each row."""
        tokens = self.decoder.tokens
        ids = chosen % tokens.bound if tokens.bound else chosen  # the logits may be padded beyond the table
        return self.after(feed, outputs, ids[:, None].astype(tokens.dtype.numpy()))

    def is_prompt(self, feed: Feed) -> bool:
        """Whether a feed is a first run that every row can go on from."""
        return not self.cached(feed) and bool(self.mask_of(feed)[:, -1].all())

    def cached(self, feed: Feed) -> int:
        """How many tokens a feed's cache holds. A merged decoder's first run reads none, whatever it is given."""
        decoder = self.decoder
        if decoder.switch is not None and bool(feed[decoder.switch.name].all()) != decoder.switch_with_cache:
            return 0
        name, axis = decoder.growing[0]
        return int(feed[name].shape[axis])

    def mask_of(self, feed: Feed) -> Array:
        """1 for each token in a feed and its cache, and 0 for padding."""
        if self.decoder.mask is not None:
            return np.asarray(feed[self.decoder.mask.name] != 0, np.int64)
        rows, count = feed[self.decoder.tokens.name].shape[:2]
        return np.ones((rows, self.cached(feed) + count), np.int64)

    def _sample(self, rows: int, count: int) -> Feed:
        decoder = self.decoder
        other = _OTHER_SIZES[self.draw.case % len(_OTHER_SIZES)]
        sizes = {name: rows if axis == "batch" else other for name, axis in self.axes.items()}
        sizes |= {name: size for name, size in self.draw.sizes.items() if self.axes.get(name) != "batch"}
        lengths = [
            (port.dims or ())[axis] for port in decoder.ports for name, axis in decoder.growing if name == port.name
        ]
        own = {**dict.fromkeys(lengths, 1), self.batch: rows, self.length: count}
        sizes |= {dim: size for dim, size in own.items() if isinstance(dim, str)}
        feed = sample(decoder.ports, self.program.weights, replace(self.draw, sizes=sizes))
        defaults = [name for name in self.program.inputs if name in self.program.weights]
        return feed | {name: self.program.weights[name].numpy() for name in defaults}

    def _continued(self, feed: Feed, seen: Array) -> Feed:
        count = feed[self.decoder.tokens.name].shape[1]
        return self._placed(feed, np.pad(seen, [(0, 0), (0, count)], constant_values=1), seen.shape[1])

    def _placed(self, feed: Feed, mask: Array, cached: int) -> Feed:
        """The feed with this mask, and with the positions and the switch that go with it."""
        decoder, count = self.decoder, mask.shape[1] - cached
        values: list[tuple[Port, Array]] = []
        if decoder.mask is None:
            mask = np.ones_like(mask)
        else:
            values.append((decoder.mask, mask))
        for port in decoder.positions:
            if len(port.dims or ()) == 1:  # the places in the cache, which all rows share
                values.append((port, np.arange(cached, cached + count)))
            else:
                places = np.maximum(mask.cumsum(1) - 1, 0)[:, cached:]
                values.append((port, np.broadcast_to(places, (*shape_of(port, self.draw)[:-2], *places.shape))))
        if decoder.switch is not None:
            shape = shape_of(decoder.switch, self.draw)
            values.append((decoder.switch, np.full(shape, decoder.switch_with_cache == (cached > 0))))
        return feed | {port.name: value.astype(port.dtype.numpy()) for port, value in values}

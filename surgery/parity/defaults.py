"""Inputs that have a default. Both models get the same feed, so each must keep such a value to itself."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from surgery.parity.differences.whole import changed_defaults
from surgery.run.inputs.stream import Feeds
from surgery.run.program import Program


def with_own_defaults(before: Program, after: Program, overridden: Collection[str] = ()) -> tuple[Program, Program]:
    """The programs, with a plain weight for each input whose default differs, or that only one of them has.

    Those that are `overridden` stay inputs.
    """
    changed = {difference.subject for difference in changed_defaults(before, after)}.difference(overridden)
    own = changed | (before.fed ^ after.fed)
    return _frozen(before, own), _frozen(after, own)


def _frozen(program: Program, names: Collection[str]) -> Program:
    inputs = tuple(name for name in program.inputs if name not in names or name not in program.weights)
    return program if inputs == program.inputs else program.replace(inputs=inputs)


def overridden_in(program: Program, feeds: Feeds) -> set[str]:
    """The inputs to which some feed gives another value than their default."""
    defaults = (name for name in program.inputs if name in program.weights and feeds.supply(name))
    return {name for name in defaults if not all(_is_default(program, name, feed[name]) for feed in feeds.only([name]))}


def _is_default(program: Program, name: str, value: object) -> bool:
    default = program.weights[name].numpy()
    return isinstance(value, np.ndarray) and np.array_equal(value, default, equal_nan=default.dtype.kind == "f")

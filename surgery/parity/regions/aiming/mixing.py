"""Trials that combine the values of earlier ones, for differences that need several things at once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from surgery.parity.regions.aiming.aim import Run, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.run import measure

_POOL = 64  # values taken from each earlier trial
_CHOICES, _MOST_JOINED = 8, 64
_ENOUGH = 2**12  # elements: one trial of this size holds most combinations


def mixtures(domain: Domain, runs: Sequence[Run], keys: Sequence[Hashable], label: str, count: int) -> Iterator[Trial]:
    """Up to `count` trials in which each element comes from an earlier trial, or lies between two of their ties."""
    pools = {key: _pools(domain, runs, key) for key in keys if domain.like[key].dtype.kind not in "OUS"}
    pools = {key: found for key, found in pools.items() if found}
    smallest = min((domain.like[key].size for key in pools), default=0)
    for number in range(min(count, 8 + _ENOUGH // smallest) if pools else 0):
        changed = {}
        for key, found in pools.items():
            # With few sources a trial keeps to their scale, and a reduction sees only them.
            chosen = domain.rng.choice(len(found), min(len(found), 1 + number % 3), replace=False)
            pool = np.concatenate([np.resize(found[index], _POOL) for index in chosen])
            changed[key] = domain.rng.choice(pool, domain.like[key].shape)
        yield Trial(label, domain.tensors(changed))


def joint_ties(domain: Domain, runs: Sequence[Run], keys: Sequence[Hashable], label: str) -> Iterator[Trial]:
    """Trials that put several inputs at once where earlier trials put one of them: at a jump, or beside it."""
    choices = []
    for key in keys:
        aimed = sorted((run.trial for run in runs if not run.trial.captured), key=lambda trial: trial.tie is None)
        changed = (trial.tensors[key] for trial in aimed if trial.tensors[key] is not domain.like[key])
        choices.append([values for values in changed if values.shape == domain.like[key].shape][:_CHOICES])
    if len(keys) > 1:
        places = sorted(islice(product(*(range(len(each)) for each in choices)), 2**12), key=sum)
        for place in places[:_MOST_JOINED]:
            yield Trial(label, domain.like | {k: each[i] for k, each, i in zip(keys, choices, place, strict=True)})


def _pools(domain: Domain, runs: Sequence[Run], key: Hashable) -> list[Any]:
    if domain.of_key(key).ends_only:
        return [np.array([-1e9]), np.array([1e9]), np.array([-1e9, 1e9])]
    distinct = {id(run.trial.tensors[key]): run.trial.tensors[key] for run in runs}
    samples = [measure.thin(values, _POOL).astype(np.float64) for values in distinct.values()]
    pools = [sample[np.isfinite(sample)] for sample in samples if np.isfinite(sample).any()]
    levels = np.unique([pool[0] for pool in pools if pool.min() == pool.max()])
    return [*pools, *((levels[1:] + levels[:-1]) / 2)[:, None]]

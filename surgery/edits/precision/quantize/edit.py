"""Quantisation as an edit. Its choices and measurements are arguments, so that making it again measures nothing.

The rest of the package is imported on first use, since every `surgery.open` loads this module.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from surgery.edits.arguments import BUDGET, NAME, NODES, Kind
from surgery.edits.definition import HandEdit, Measurement, edit
from surgery.edits.draft import Draft
from surgery.edits.precision.quantize.precisions import AUTO, SCHEMES, Precision
from surgery.rewrite import Workspace
from surgery.text import choose

DEFAULT_BUDGET = 0.02


def _budget(value: Any) -> Any:
    try:
        return BUDGET.read(value)
    except ValueError:
        raise ValueError("a loss above 0, such as 0.02, or None for no limit") from None


def _metric(value: Any) -> str:
    from surgery.run.metrics import METRICS

    return choose("metric", value, list(METRICS))


def _precisions(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError("a dict from each layer's name to its precision")
    known = [each.value for each in Precision]
    return {NAME.read(name): str(choose("precision", precision, known)) for name, precision in value.items()}


def _measured(value: Any) -> dict[str, Any]:
    from surgery.edits.precision.quantize.record import Record

    return Record.read(value).to_json()


def _measure_first(action: HandEdit, workspace: Workspace) -> Measurement:
    from surgery.edits.precision.quantize.making import measurement

    return measurement(action, workspace)


LAYERS = Kind(_precisions, "node", since=2)


@edit(
    "Quantise",
    prepare=_measure_first,
    offered=False,  # it has a panel of its own
    scheme=Kind(lambda value: choose("scheme", value, SCHEMES)),
    budget=Kind(_budget).or_none(),
    metric=Kind(_metric).or_none(),
    keep=NODES,
    layers=LAYERS.or_none(),
    measured=Kind(_measured, measured=True).or_none(),
)
def quantize(
    draft: Draft,
    scheme: str = AUTO,
    budget: float | None = DEFAULT_BUDGET,
    metric: str | None = None,
    keep: Sequence[str] = (),
    layers: Mapping[str, str] | None = None,
    measured: Mapping[str, Any] | None = None,
) -> None:
    """The other arguments led to `measured`, and are kept for a replay on other weights."""
    from surgery.edits.precision.quantize.making import make

    make(draft, keep, measured)

"""What a hand edit put before or after the model, with a way to compute it that does not use the edited graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from surgery.graph import Array


@dataclass(frozen=True)
class Probe:
    """Values for what a stage reads, chosen so that a wrong constant shows."""

    aim: str
    values: Sequence[Array]
    limit: float | None = None  # in place of the stage's own


@dataclass(frozen=True, eq=False)
class Stage:
    """Ops that turn `reads` into `makes`, which are tensors of the model after the edit."""

    leading: bool  # it feeds the model that was there, and otherwise it follows that
    reads: tuple[str, ...]
    makes: tuple[str, ...]
    reference: Callable[..., Sequence[Array]] | ir.Model  # the same in NumPy, or the model that was joined on
    former_names: Mapping[str, str] = field(default_factory=dict)  # of those tensors whose name went to a new port
    # Given a random generator and real values of `reads`.
    probes: Callable[[np.random.Generator, Sequence[Array]], Sequence[Probe]] | None = None
    limit: float | None = None  # where it rounds more than its type does
    selects: bool = False  # it ranks or filters, so a last bit may change its results altogether
    # For a leading stage: from one of `makes` back to the one of `reads` in the same position.
    inverse: Callable[[Array], Array] | None = None

    def former(self, name: str) -> str:
        """A tensor's name in the model before the edit."""
        return self.former_names.get(name, name)

"""One change to a model that has been made, and the action that makes it again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.rewrite.fragment import Change
from surgery.rewrite.scan import Scanner
from surgery.rewrite.stage import Stage


class DoesNotApplyError(SurgeryError):
    """An action's place is not in the model. Nothing was changed."""


class Action(Protocol):
    """Something that changes the model, and can do so again when the history is replayed."""

    def run(self, scanner: Scanner) -> "Step":
        """Change `scanner.workspace`, or raise a `SurgeryError` and change nothing."""


@dataclass(frozen=True, eq=False)
class Step:
    """One change that was made: an approved proposal or a hand edit."""

    id: str
    rule: str
    title: str
    detail: str
    exact: bool
    changes: tuple[Change, ...] = field(repr=False)
    action: Action = field(repr=False)
    renames: Mapping[str, str] = field(default_factory=dict, repr=False)  # of tensors, from old to new
    budget: float | None = field(default=None, repr=False)  # the error that a step which is not exact may have
    notes: Mapping[str, str] = field(default_factory=dict, repr=False)  # for a node, why it stays in float32
    warnings: tuple[str, ...] = field(default=(), repr=False)  # of arguments that were perhaps not meant
    own_nodes: tuple[str, ...] = field(default=(), repr=False)
    by_hand: bool = field(default=False, repr=False)  # after a hand edit, a name may mean another tensor
    # By input and axis, the one size that the model took before this step on an axis that it called dynamic.
    baked_sizes: Mapping[tuple[str, int], int] = field(default_factory=dict, repr=False)
    stage: Stage | None = field(default=None, repr=False)
    # Turns the `Program` before the step into one that must compute what the model after it does.
    reference: Callable[[Any], Any] | None = field(default=None, repr=False)
    # Of edits made together that have to be checked apart: each part, with the model after it.
    parts: tuple[tuple["Step", ir.Model], ...] = field(default=(), repr=False)

    @property
    def converts_inputs(self) -> bool:
        """Whether an input's values mean something else after it, even if they have the same type and shape."""
        parts = [part for part, _ in self.parts] or [self]
        return any(part.stage is not None and part.stage.leading for part in parts)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the nodes that the step made or changed."""
        return self.own_nodes or tuple(op.name for change in self.changes for op in change.after.ops)

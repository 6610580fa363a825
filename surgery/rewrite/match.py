"""What a rule knows about the place that it is looking at, and how it says no."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import onnx_ir as ir

from surgery.rewrite.refusal import NoMatchError, RefusalError
from surgery.rewrite.tensor import Tensor

if TYPE_CHECKING:
    from surgery.rewrite.workspace import Workspace

T = TypeVar("T")


class Match:
    """`root` is the tensor at which the pattern ends. Set `detail` to describe this block: "96 → 24 → 96"."""

    def __init__(self, workspace: Workspace, root: Tensor) -> None:
        self.workspace = workspace
        self.root = root
        self.detail = ""
        self.taken: dict[ir.Node, bool] = {}  # each node of the block, and whether other readers may keep it alive
        self.assumptions: list[str] = []

    @property
    def opset(self) -> int:
        return self.workspace.opset

    def take(self, *tensors: Tensor, shared: bool = False) -> None:
        """Count the ops that make these tensors as part of the block, as the pattern's own ops already are.

        The block is refused if one of them has a reader outside it, unless it is `shared`: then it stays for them.
        """
        for tensor in tensors:
            if (node := tensor.node) is not None:
                node = self.workspace.outermost(node)
                self.taken[node] = shared or self.taken.get(node, False)

    def account_for(self, *tensors: Tensor) -> None:
        """Say that the ops which make these tensors were run or compared whole, so that no setting is lost."""
        self.workspace.reading.evaluated.update(tensor.value for tensor in tensors)

    def assume(self, statement: str) -> None:
        """State what the rewrite needs and the model does not prove. The parity report lists it."""
        if statement not in self.assumptions:
            self.assumptions.append(statement)

    def expect(self, condition: object) -> None:
        """Go on only if this holds. Otherwise this is some other computation, and nothing is reported."""
        if not condition:
            raise NoMatchError

    def given(self, found: T | None) -> T:
        """`expect` that something was found, and return it."""
        if found is None:
            raise NoMatchError
        return found

    def require(self, condition: object, reason: str, at: Tensor | None = None) -> None:
        """Go on only if this holds. Otherwise this is a near miss, caused by the op that makes `at`."""
        if not condition:
            self.refuse(reason, at)

    def refuse(self, reason: str, at: Tensor | None = None, opset: int | None = None) -> NoReturn:
        node = None if at is None else at.node
        raise RefusalError(reason, None if node is None else self.workspace.outermost(node), opset)

    def tensor(self, value: ir.Value) -> Tensor:
        """View a value that the rule reached through onnx-ir. Viewing it also renews the match when it changes."""
        return Tensor(value, self.workspace)

    def tensors(self, values: Iterable[ir.Value | None]) -> list[Tensor]:
        return [self.tensor(value) for value in values if value is not None]

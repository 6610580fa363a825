"""A block's structure as plain data, which a recipe can hold."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from surgery.errors import SurgeryError

MOST_OPS = 150  # the matcher goes a few calls deeper for each

# An op's input is an earlier op's index, "weight", the name of one of the block's inputs, or None where it is omitted.
WEIGHT = "weight"
Source = int | str | None
Parameter = int | float | str | list[int | float | str]
Gives = Literal["", "result", "results"]  # whether the function returns an op's output, or all its outputs
_INPUT_NAME = re.compile(r"x(_[0-9]+)?")


class BlockOp(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    op: str
    inputs: list[Source]
    params: dict[str, Parameter] = {}
    gives: Gives = ""


class Block(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    ops: list[BlockOp]

    def __str__(self) -> str:
        return self.name

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(each for each in self.sources() if isinstance(each, str) and each != WEIGHT))

    @property
    def ends(self) -> list[int]:
        """The ops that no other reads. Each after the first shares a tensor with one before it."""
        read = set(self.sources())
        return [index for index in range(len(self.ops)) if index not in read]

    def sources(self) -> Iterator[Source]:
        return (source for each in self.ops for source in each.inputs)

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    @staticmethod
    def from_json(data: object) -> "Block":
        try:
            block = msgspec.convert(data, Block, strict=False)
        except msgspec.ValidationError as error:
            raise SurgeryError(f"A block is damaged: {error}. Teach it again with `rule_from`.") from None
        if not 0 < len(block.ops) <= MOST_OPS or not all(block.ops[end].gives for end in block.ends):
            raise SurgeryError(f'The block {block.name} needs 1 to {MOST_OPS} ops, and "gives" on those that end it.')
        for index, each in enumerate(block.ops):
            for source in each.inputs:
                if not _is_source(source, index):
                    raise SurgeryError(
                        f"Op {index} of the block {block.name} reads {source!r}. "
                        'An input is the index of an earlier op, "weight", null, or "x", "x_2" and so on.'
                    )
        return block


def _is_source(source: Source, reader: int) -> bool:
    if isinstance(source, int):
        return 0 <= source < reader
    return source in (None, WEIGHT) or bool(_INPUT_NAME.fullmatch(source or ""))

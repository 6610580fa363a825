"""The rule that finds a block, and the same rule as Python source."""

import functools
import keyword
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from surgery.rewrite import Builder, Match, Pattern, Replacement, Rule, Tensor, const, op, optional, var
from surgery.rules.taught.block import WEIGHT, Block, BlockOp, Parameter, Source
from surgery.text import counted


def rule_for(block: Block) -> Rule:
    layout = _Layout(block)
    patterns: list[Pattern] = []
    for index, each in enumerate(block.ops):
        inputs = [
            patterns[name] if isinstance(name, int) else _LEAVES[kind](name) for kind, name in layout.inputs[index]
        ]
        pattern = op[each.op](*inputs, **each.params)
        patterns.append(pattern.named(layout.names[index]) if index in layout.captured else pattern)
    given = [index for index, each in enumerate(block.ops) if each.gives]

    def fuse(match: Match, build: Builder, *captured: Tensor) -> Replacement:
        inputs, ends = captured[: len(block.inputs)], captured[len(block.inputs) :]
        results = [
            tensor
            for index, end in zip(given, ends, strict=True)
            for tensor in (end.outputs if block.ops[index].gives == "results" else [end])
        ]
        match.detail = counted(len(match.taken), "node")
        return build.fuse_matched(block.name, results, **dict(zip(block.inputs, inputs, strict=True)))

    whole = functools.reduce(operator.and_, (patterns[end] for end in block.ends))
    captures = (*block.inputs, *(layout.names[index] for index in given))
    return Rule(block.name, block.name, _doc(block), True, False, whole, fuse, captures)


def function_name(block: Block) -> str:
    """What `source_of` calls the rule."""
    return f"{block.name.lower()}_rule"


def source_of(block: Block) -> str:
    """Python that defines the rule, given `from surgery import const, op, optional, rule, var`."""
    layout, lines = _Layout(block), []
    for index, each in enumerate(block.ops):
        inputs = [_input_source(kind, layout.names[n] if isinstance(n, int) else n) for kind, n in layout.inputs[index]]
        capture = f'.named("{layout.names[index]}")' if index in layout.captured else ""
        lines.append(f"{layout.names[index]} = {_call_source(each, inputs)}{capture}")
    given = {layout.names[index]: each.gives for index, each in enumerate(block.ops) if each.gives}
    results = ", ".join(f"*{name}.outputs" if gives == "results" else name for name, gives in given.items())
    arguments = [f'"{block.name}"', f"[{results}]", *(f"{name}={name}" for name in block.inputs)]
    return "\n".join(
        [
            *lines,
            "",
            "",
            f'@rule({" & ".join(layout.names[end] for end in block.ends)}, name="{block.name}", title="{block.name}")',
            f"def {function_name(block)}({', '.join(['match', 'build', *block.inputs, *given])}):",
            f'    """{_doc(block)}"""',
            f"    return build.fuse_matched({', '.join(arguments)})",
            "",
        ]
    )


def imports_for(blocks: Sequence[Block]) -> str:
    kinds = {kind for block in blocks for inputs in _Layout(block).inputs for kind, _ in inputs} - {"op"}
    names = {"op", "rule", *kinds, *(["var"] if "optional" in kinds else [])}
    return f"from surgery import {', '.join(sorted(names))}"


_LEAVES: dict[str, Callable[[str], Pattern]] = {
    "var": var,
    "const": const,
    "optional": lambda name: optional(var(name)),
}


class _Layout:
    """How a block is spelled as patterns. An op is spelled out for its first reader, and named for the others."""

    def __init__(self, block: Block) -> None:
        self.names = [f"{_stem(each.op)}_{index}" for index, each in enumerate(block.ops)]
        reads = Counter(block.sources())
        self.captured = {index for index, each in enumerate(block.ops) if each.gives or reads[index] > 1}
        self._spelled: set[int] = set()
        self._leaves = Counter[str]()
        self.inputs = [[self._input(source) for source in each.inputs] for each in block.ops]

    def _input(self, source: Source) -> tuple[str, int | str]:
        """The kind of pattern for an input, with an op's index or a capture's name."""
        if isinstance(source, int):
            if source in self._spelled:
                return "var", self.names[source]
            self._spelled.add(source)
            return "op", source
        if source is not None and source != WEIGHT:
            return "var", source
        kind, stem = ("optional", "omitted") if source is None else ("const", "w")
        self._leaves[kind] += 1
        return kind, f"{stem}{self._leaves[kind]}"


def _doc(block: Block) -> str:
    return f"Make a block like the example, of {counted(len(block.ops), 'op')}, into the function {block.name}."


def _stem(op_type: str) -> str:
    name = op_type.rpartition(":")[2].lower()
    return name if re.fullmatch("[a-z][a-z0-9]+", name) else "step"


def _input_source(kind: str, name: str) -> str:
    if kind == "op":
        return name
    return f'optional(var("{name}"))' if kind == "optional" else f'{kind}("{name}")'


def _call_source(each: BlockOp, inputs: list[str]) -> str:
    """Text from a model only ever stands inside a string."""
    maker = f"op.{each.op}" if re.fullmatch("[A-Z][A-Za-z0-9]*", each.op) and _is_name(each.op) else f"op[{each.op!r}]"
    params = [
        f"{name}={_literal(value)}" if _is_name(name) else f"**{{{name!r}: {_literal(value)}}}"
        for name, value in each.params.items()
    ]
    return f"{maker}({', '.join([*inputs, *params])})"


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _literal(value: Parameter) -> str:
    """A pattern compares a float as float32, so its shortest form will do."""
    return str(np.float32(value)) if isinstance(value, float) else repr(value)

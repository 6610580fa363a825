"""Recognise a decoder: which inputs are its tokens, masks and caches, and which output renews each cache."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from surgery.graph.ops import COPYING, ELEMENTWISE, QDQ, SHAPE_READERS
from surgery.run.inputs.ports import Port, cache_axis, ports_of
from surgery.run.program import FLOATS, Op, Program, needs

_CARRYING = COPYING | QDQ | {"Cast"}
_INTEGERS = (ir.DataType.INT64, ir.DataType.INT32)


class Cache(NamedTuple):
    past: str  # the input
    present: str  # the output that it is fed from
    axis: int | None  # along which it grows; None for cross-attention, whose cache the first run settles


@dataclass(frozen=True)
class Decoder:
    ports: Sequence[Port]
    tokens: Port  # ids, or their embeddings
    logits: str | None  # None if no output scores the ids, so that it cannot generate
    caches: Sequence[Cache]
    mask: Port | None  # over the cache and the new tokens
    positions: Sequence[Port]
    switch: Port | None  # of a merged decoder, between its first run and the later ones
    switch_with_cache: bool  # its value on the later ones

    @property
    def growing(self) -> list[tuple[str, int]]:
        """Each self-attention cache's input and axis."""
        return [(cache.past, cache.axis) for cache in self.caches if cache.axis is not None]


def decoder_of(program: Program) -> Decoder | None:
    """The program as a decoder, or None unless it takes tokens and returns a longer copy of each cache."""
    ports = [port for port in ports_of(program) if port.name not in program.weights]
    plain = [port for port in ports if port.dims and not port.wrappers]
    axes = {port.name: axis for port in plain if (axis := cache_axis(program, port.name)) is not None}
    axes = {name: axis for name, axis in axes.items() if len(program.shapes[name]) > 2}
    if not axes or len(pairs := _self_attention_pairs(program, set(axes))) < len(axes):
        return None
    others = [port for port in plain if port.name not in axes]
    if (tokens := _tokens(program, others)) is None:
        return None
    others.remove(tokens)
    caches = [Cache(past, present, axes[past]) for past, present in pairs.items()]
    switch, with_cache = _switch(program, others, set(axes))
    if switch is not None:
        caches += _cross_attention_pairs(program, others, caches)
    mask = _mask(tokens, others)
    positions = [port for port in others if port is not mask and _holds_positions(port, tokens)]
    logits = _logits(program, tokens, {cache.present for cache in caches})
    return Decoder(ports, tokens, logits, caches, mask, positions, switch, with_cache)


def _self_attention_pairs(program: Program, pasts: set[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for present in program.outputs:
        past = _nearest_past(program, present, pasts)
        if past is not None and _alike(program, past, present):
            pairs.setdefault(past, present)
    return pairs


def _nearest_past(program: Program, present: str, pasts: set[str]) -> str | None:
    """The cache that an output holds a copy of."""
    queue, seen = deque([present]), {present}
    while queue:
        if (name := queue.popleft()) in pasts:
            return name
        sources = [each for each in _copied_from(program, name, pasts) if each not in seen]
        seen.update(sources)
        queue += sources
    return None


def _copied_from(program: Program, name: str, pasts: set[str]) -> Sequence[str]:
    if (op := program.producers.get(name)) is None:
        return ()
    if op.kind == "If":
        return [body.outputs[op.outputs.index(name)] for body in op.bodies.values()]
    if op.kind in _CARRYING:
        return op.inputs if op.kind == "Concat" else op.inputs[:1]
    # An attention op or a function returns its caches in the order in which it takes them.
    taken = [each for each in dict.fromkeys(op.inputs) if _first_copy(program, each) in pasts]
    returned = [each for each in op.outputs if each and _reaches_output(program, each)]
    if len(op.outputs) == 1 and (op.domain, op.kind, op.overload) not in program.functions:
        return ()
    return [past for past, present in zip(taken[::-1], returned[::-1], strict=False) if present == name]


def _first_copy(program: Program, name: str) -> str:
    """The tensor that layout ops and casts make this one from."""
    while (op := program.producers.get(name)) is not None and op.kind in _CARRYING - {"Concat", "Split", "Slice"}:
        name = op.inputs[0]
    return name


def _reaches_output(program: Program, name: str) -> bool:
    """Whether a copy of a tensor leaves the model, or the branch that it is made in."""
    if name in program.outputs or any(name in body.outputs for op in program.ops for body in op.bodies.values()):
        return True
    copies = (op for op in program.readers.get(name, ()) if op.kind in _CARRYING)
    return any(_reaches_output(program, each) for op in copies for each in op.outputs if each)


def _alike(program: Program, past: str, present: str) -> bool:
    """Whether an output could be fed to an input, as far as its shape is known."""
    taken, given = program.dims(past) or [], program.dims(present)
    if given is None:
        return True
    pairs = zip(taken, given, strict=False)
    return len(taken) == len(given) and all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))


def _tokens(program: Program, ports: Sequence[Port]) -> Port | None:
    """The ids that an output scores, else those with the largest table, else the embeddings."""
    ids = [port for port in ports if port.role == "ids" and len(port.dims or ()) == 2]
    embedded = [port for port in ports if port.dtype in FLOATS and port.role == "data" and len(port.dims or ()) == 3]
    embedded.sort(key=lambda port: "embed" not in port.name.lower())
    if embedded and (not ids or "embed" in embedded[0].name.lower()):
        return embedded[0]
    scored = {(program.dims(name) or [0])[-1] for name in program.outputs}
    return max(ids, key=lambda port: (port.bound in scored, port.bound or 2**31), default=None)


def _switch(program: Program, ports: Sequence[Port], pasts: set[str]) -> tuple[Port | None, bool]:
    """The input that chooses whether a branch that reads the cache runs, and the value for which it does."""
    switches = {port.name: port for port in ports if port.dtype == ir.DataType.BOOL}
    for op in program.ops:
        if op.kind == "If" and (port := switches.get(_first_copy(program, op.inputs[0]))):
            reading = [key for key, body in op.bodies.items() if not pasts.isdisjoint(needs(body.ops, body.outputs))]
            if len(reading) == 1:
                return port, reading == ["then_branch"]
    return None, True


def _cross_attention_pairs(program: Program, ports: Sequence[Port], paired: Sequence[Cache]) -> list[Cache]:
    """What one branch of a merged decoder returns, the other takes, and both use them in the same order."""
    rank = len(program.shapes[paired[0].past])
    pasts = {p.name: _first_use(program, p.name) for p in ports if p.dtype in FLOATS and len(p.dims or ()) == rank}
    presents = {
        name: min(filter(None, (_first_use(program, each) for each in _in_branches(program, name))), default=None)
        for name in program.outputs
        if all(name != cache.present for cache in paired)
    }
    takes, gives = (sorted((use, name) for name, use in each.items() if use) for each in (pasts, presents))
    pairs = [Cache(past, present, None) for (_, past), (_, present) in zip(takes, gives, strict=False)]
    return pairs if len(takes) == len(gives) and all(_alike(program, *pair[:2]) for pair in pairs) else []


def _in_branches(program: Program, name: str) -> Iterator[str]:
    """What each branch of an If computes an output from, unless it returns a constant or an input."""
    if (op := program.producers.get(name := _first_copy(program, name))) is not None and op.kind == "If":
        sources = (_first_copy(program, body.outputs[op.outputs.index(name)]) for body in op.bodies.values())
        yield from (source for source in sources if source in program.producers)


def _first_use(program: Program, name: str) -> tuple[int, int] | None:
    """The position of the first op that does more than copy or scale a tensor, and the slot that it comes in."""
    found: list[tuple[int, int]] = []
    pending, seen = [name], set[Op]()
    while pending:
        tensor = pending.pop()
        for op in program.readers.get(tensor, ()):
            if op.kind not in _CARRYING | ELEMENTWISE | SHAPE_READERS:
                found.append((program.positions[op], op.inputs.index(tensor)))
            elif op.kind not in SHAPE_READERS and op not in seen:
                seen.add(op)
                pending += filter(None, op.outputs)
    return min(found, default=None)


def _mask(tokens: Port, ports: Sequence[Port]) -> Port | None:
    """The mask that grows with the cache, as against one over an encoder's output."""
    taken = {port.dims[-2] for port in ports if port.dims and len(port.dims) > 2} | set(tokens.dims or ())
    masks = [
        port
        for port in ports
        if port.dims
        and len(port.dims) == 2
        and isinstance(port.dims[1], str)
        and (port.role == "mask" or (port.role == "data" and port.dtype in _INTEGERS and port.dims[1] not in taken))
        and not re.search("encoder|cross", f"{port.name} {port.dims[1]}".lower())
    ]
    return min(masks, key=lambda port: (port.role != "mask", (port.dims or [])[1] in taken), default=None)


def _holds_positions(port: Port, tokens: Port) -> bool:
    """Whether an input has one integer for each new token, and no table so small that they are types."""
    if port.dtype not in _INTEGERS or port.role in ("mask", "switch"):
        return False
    if "position" in port.name.lower():
        return True
    length = (tokens.dims or [])[1]
    per_token = isinstance(length, str) and (port.dims or [])[-1] == length
    return per_token and "type" not in port.name.lower() and (port.bound is None or port.bound > 16)


def _logits(program: Program, tokens: Port, presents: set[str]) -> str | None:
    """The output that has a score for each id."""
    if tokens.role != "ids":
        return None
    outputs = [name for name in program.outputs if name not in presents and program.dtypes.get(name) in FLOATS]
    sizes = {name: (program.dims(name) or [None])[-1] for name in outputs}
    scoring = [name for name in outputs if sizes[name] == tokens.bound or "logit" in name.lower()]
    unknown = [name for name in outputs if not isinstance(sizes[name], int) or tokens.bound is None]
    return next(iter(scoring or unknown), None)

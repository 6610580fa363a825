"""Where a model's time goes, node by node."""

from __future__ import annotations

import json
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph.facts import STORED_NAME
from surgery.run.failure import Failure
from surgery.run.measure import describe
from surgery.run.runner import Feed, Runner
from surgery.run.scratch import temporary_folder, temporary_space
from surgery.run.timing import in_worker
from surgery.run.timing.latency import html_table, text_table
from surgery.text import plural

_SECONDS = 2.0
_HEAVY = ("Conv", "Gemm", "MatMul")


class _Wiring(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]

    @property
    def tensors(self) -> list[str]:
        """The tensors that it makes. A node in the runtime's NCHWc layout has the original's in its name."""
        stem, blocked = re.subn(r"(_bn|_mul)?_nchwc(_token_\d+)?$", "", self.name)
        outputs = list(filter(None, self.outputs))
        return [stem, *outputs] if blocked else outputs


@dataclass(frozen=True, repr=False)
class NodeTimes:
    """The median time of each node that takes any. A node that the runtime fuses into another has none of its own."""

    milliseconds: Mapping[str, float]
    ops: Mapping[str, str]
    note: str

    @property
    def total(self) -> float:
        return sum(self.milliseconds.values())

    def slowest(self, count: int = 10) -> list[tuple[str, float]]:
        return sorted(self.milliseconds.items(), key=lambda item: -item[1])[:count]

    def _table(self) -> list[list[str]]:
        total = self.total or 1
        rows = [[name, self.ops[name], f"{time:.3f}", f"{time / total:.1%}"] for name, time in self.slowest()]
        return [["Node", "Op", "ms", "Share"], *rows, ["All nodes", "", f"{self.total:.3f}", ""]]

    def __str__(self) -> str:
        return f"{text_table(self._table())}\n{self.note}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html_table(self._table(), self.note)


def time_nodes(runner: Runner, model: ir.Model, feed: Feed, optimize: bool, threads: int) -> NodeTimes:
    """The runtime rewrites the graph before it runs it, so its nodes are traced back to ours by their tensors."""
    ops = {node.name or "": node.op_type for node in graph.all_nodes(model.graph)}
    makers = {v.name or "": node.name or "" for node in graph.all_nodes(model.graph) for v in node.outputs if v.name}
    flat = graph.inline(model, only_ours=False)
    flat_makers = {value.name or "": node for node in graph.all_nodes(flat.graph) for value in node.outputs}
    wiring = []
    for index, node in enumerate(graph.all_nodes(flat.graph)):
        node.name = f"node{index}"
        for meta in (node.meta, *(value.meta for value in node.outputs)):
            meta.pop(STORED_NAME, None)
        names = ([value.name or "" for value in side] for side in (graph.reads(node), node.outputs))
        wiring.append(_Wiring(node.name, node.op_type, *names))
    owners = _owners(wiring, makers)
    makers = {output: owners[name] for name, _, _, outputs in wiring if name in owners for output in outputs}
    with temporary_folder() as folder:
        with temporary_space():
            file = graph.save(flat, folder / "model.onnx")[0]
        runner.tell("Timing each node")
        if isinstance(answer := runner.call(in_worker.trace, file, feed, optimize, threads, _SECONDS), Failure):
            raise SurgeryError(f"ONNX Runtime cannot profile the model: {answer}.")
        events = json.loads(answer[0].read_text(encoding="utf-8", errors="replace"), strict=False)
        ran = list(_wiring(onnx.load(answer[1], load_external_data=False).graph))
    heads = {each.name: _heavy_origin(each, flat_makers) for each in ran if each.op.removeprefix("Fused") in _HEAVY}
    runs = _runs(events, _owners(ran, makers) | {name: owners[head] for name, head in heads.items() if head in owners})
    times = {name: statistics.median(run[name] for run in runs) / 1e3 for name in ops if any(name in r for r in runs)}
    inputs = ", ".join(f"{name} {describe(value)}" for name, value in list(feed.items())[:6])
    fused = "on, so nodes that it fuses show as one" if optimize else "off"
    note = (
        f"ONNX Runtime's profiler, {threads} {plural(threads, 'thread')}, median of {len(runs)} runs on {inputs}. "
        f"Its graph optimisation is {fused}."
    )
    return NodeTimes(times, {name: ops[name] for name in times}, note)


def _wiring(proto: onnx.GraphProto) -> Iterator[_Wiring]:
    for node in proto.node:
        yield _Wiring(node.name, node.op_type, node.input, node.output)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _wiring(attribute.g)


def _owners(nodes: Sequence[_Wiring], makers: Mapping[str, str]) -> dict[str, str]:
    """For each node, the node of the user's model that makes the same tensor, or else the next one downstream."""
    owners, wanted_by = {}, dict[str, str]()
    for node in reversed(nodes):
        if owner := next(filter(None, [*map(makers.get, node.tensors), *map(wanted_by.get, node.tensors)]), None):
            owners[node.name] = owner
            wanted_by.update(dict.fromkeys(node.inputs, owner))
    return owners


def _heavy_origin(fused: _Wiring, makers: Mapping[str, ir.Node]) -> str:
    """The convolution or product that a fused node began as, or "". It gets the time, not the ops fused into it."""
    nodes = [makers[name] for name in fused.tensors[:1] if name in makers]
    for _ in range(4):
        if found := [node for node in nodes if node.op_type.removeprefix("Fused") in _HEAVY]:
            return found[0].name or ""
        nodes = [maker for node in nodes for v in graph.reads(node) if len(v.uses()) == 1 and (maker := v.producer())]
    return ""


def _runs(events: Sequence[Mapping[str, Any]], owners: Mapping[str, str]) -> list[Counter[str]]:
    """Microseconds for each of our nodes, in each run after the first."""
    runs = [Counter[str]()]
    for event in events:
        owner = owners.get(event["name"].removesuffix("_kernel_time"))
        if event["name"] == "model_run":  # written when the run ends
            runs.append(Counter())
        elif owner and event["args"].get("op_name") not in ("If", "Loop", "Scan"):  # their bodies' nodes count
            runs[-1][owner] += event["dur"]
    return runs[1:-1] or runs[:1]

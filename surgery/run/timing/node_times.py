"""Where a model's time goes: by node, by op and by layer."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph.scopes import Scope, layer_name, scope_of
from surgery.run.failure import Failure
from surgery.run.measure import describe
from surgery.run.runner import Feed, Runner
from surgery.run.scratch import temporary_folder, temporary_space
from surgery.run.timing import in_worker
from surgery.run.timing.runtime_nodes import NodeTracer
from surgery.tables import Rows, html_table, text_table
from surgery.text import listing, plural, sentences

_SECONDS = 2.0
_LISTED = 10
_NO_LAYER, _ADDED = "(no layer)", "(added by the runtime)"


@dataclass(frozen=True, repr=False)
class NodeTimes:
    """The median time of each node that takes any. A node that the runtime fuses into another has none of its own.

    An If, Loop or Scan has the time of the nodes inside it. The totals count that once.
    """

    milliseconds: Mapping[str, float]
    ops: Mapping[str, str]
    note: str
    added: Mapping[str, float] = field(default_factory=dict)  # by op, for the nodes that the runtime adds
    layers: Mapping[str, str] = field(default_factory=dict)  # of each node whose time is its own

    @property
    def total(self) -> float:
        return sum(self.by_op.values())

    @property
    def by_op(self) -> dict[str, float]:
        """Milliseconds for each kind of op, the slowest first."""
        own = ((self.ops[name], self.milliseconds[name]) for name in self.layers)
        return _totals([*own, *((f"{op} {_ADDED}", time) for op, time in self.added.items())])

    @property
    def by_layer(self) -> dict[str, float]:
        """Milliseconds for each layer, the slowest first."""
        own = ((layer, self.milliseconds[name]) for name, layer in self.layers.items())
        return _totals([*own, *((_ADDED, time) for time in self.added.values())])

    def slowest(self, count: int = _LISTED) -> list[tuple[str, float]]:
        return sorted(self.milliseconds.items(), key=lambda item: -item[1])[:count]

    def tables(self) -> list[Rows]:
        """The slowest nodes, ops and layers, each with its heading. A model without layers has no table of them."""
        total = self.total or 1

        def figures(time: float) -> list[str]:
            return [f"{time:.3f}", f"{time / total:.1%}"]

        def totals(title: str, times: Mapping[str, float]) -> Rows:
            rows = list(times.items())
            if len(rows) > _LISTED + 1:
                rows[_LISTED:] = [(f"{len(rows) - _LISTED} others", sum(time for _, time in rows[_LISTED:]))]
            return [[title, "ms", "Share"], *([name, *figures(time)] for name, time in rows)]

        nodes = [[name, self.ops[name], *figures(time)] for name, time in self.slowest()]
        found = [[["Node", "Op", "ms", "Share"], *nodes, ["All nodes", "", f"{self.total:.3f}", ""]]]
        layered = set(self.layers.values()) - {_NO_LAYER}
        return [*found, totals("Op", self.by_op), *([totals("Layer", self.by_layer)] if layered else [])]

    def __str__(self) -> str:
        return "\n\n".join(map(text_table, self.tables())) + f"\n{self.note}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        *first, last = self.tables()
        return "".join(map(html_table, first)) + html_table(last, self.note)


def _totals(times: Iterable[tuple[str, float]]) -> dict[str, float]:
    found: dict[str, float] = {}
    for key, time in times:
        found[key] = found.get(key, 0) + time
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def time_nodes(
    runner: Runner, model: ir.Model, feed: Feed, optimize: bool, threads: int, scopes: Mapping[str, Scope]
) -> NodeTimes:
    """`scopes` are those that the model's tensors had before it was edited."""
    tracer = NodeTracer(model)
    with temporary_folder() as folder:
        with temporary_space():
            file = graph.save(tracer.flat, folder / "model.onnx")[0]
        runner.tell("Timing each node")
        if isinstance(answer := runner.call(in_worker.trace, file, feed, optimize, threads, _SECONDS), Failure):
            raise SurgeryError(f"ONNX Runtime cannot profile the model: {answer}.")
        events = json.loads(answer[0].read_text(encoding="utf-8", errors="replace"), strict=False)
        runs = _runs(events, tracer.owners(onnx.load(answer[1], load_external_data=False).graph))
    medians = {key: statistics.median(run[key] for run in runs) / 1e3 for key in {key for run in runs for key in run}}
    added = _totals((op, time) for (node, op), time in medians.items() if not node)
    nodes = {node.name or "": node for node in graph.all_nodes(model.graph)}
    own = {name: medians[name, ""] for name in nodes if (name, "") in medians}
    times = dict(own)
    for name, node in nodes.items():
        inner = [each.name or "" for body in graph.subgraphs(node) for each in graph.all_nodes(body)]
        if timed := [own[each] for each in (name, *inner) if each in own]:
            times[name] = sum(timed)
    layers = _layers(nodes, scopes)
    ops = {name: nodes[name].op_type for name in times}
    note = _note(feed, optimize, threads, len(runs), added)
    return NodeTimes(times, ops, note, added, {name: layers[name] for name in own})


def _layers(nodes: Mapping[str, ir.Node], scopes: Mapping[str, Scope]) -> dict[str, str]:
    """A node without a scope, such as one that a rewrite made, is in the layer of its first reader."""
    found: dict[str, str] = {}
    for name, node in reversed(list(nodes.items())):
        scope = scopes.get(node.outputs[0].name or "") or scope_of(node)
        readers = (found.get(reader.name or "") for value in node.outputs for reader in value.consumers())
        found[name] = layer_name(scope) if scope else next(filter(None, readers), _NO_LAYER)
    return found


def _note(feed: Feed, optimize: bool, threads: int, runs: int, added: Mapping[str, float]) -> str:
    inputs = ", ".join(f"{name} {describe(value)}" for name, value in list(feed.items())[:6])
    fused = "on, so nodes that it fuses show as one" if optimize else "off"
    return sentences(
        f"The runtime adds nodes of its own ({listing(added)}), which take {sum(added.values()):.3f} ms."
        if added
        else "",
        f"ONNX Runtime's profiler, {threads} {plural(threads, 'thread')}, median of {runs} runs on {inputs}.",
        f"Its graph optimisation is {fused}.",
    )


def _runs(events: Sequence[Mapping[str, Any]], owners: Mapping[str, str]) -> list[Counter[tuple[str, str]]]:
    """Microseconds in each run after the first: by (node, "") for the model's nodes, and ("", op) for added ones."""
    runs = [Counter[tuple[str, str]]()]
    for event in events:
        name, op = event["name"].removesuffix("_kernel_time"), event.get("args", {}).get("op_name")
        if name == "model_run":  # written when the run ends
            runs.append(Counter())
        elif name != event["name"] and op not in ("If", "Loop", "Scan"):  # their bodies' nodes count
            runs[-1][(owners[name], "") if name in owners else ("", op)] += event["dur"]
    return runs[1:-1] or runs[:1]

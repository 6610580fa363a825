"""Half precision as an edit. What was measured is an argument, so that running it again measures nothing."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.edits.arguments import BUDGET, FLAG, NODES, Kind
from surgery.edits.definition import HandEdit, Measurement, Subjects, edit
from surgery.edits.draft import Draft
from surgery.edits.precision.convert import convert
from surgery.edits.precision.plan import Planner
from surgery.errors import SurgeryError
from surgery.graph.io.encode import stored_tensors
from surgery.rewrite import Workspace
from surgery.rewrite.step import DoesNotApplyError
from surgery.run.settings import Settings
from surgery.text import counted

DEFAULT_BUDGET = 0.02


def _measured(value: Any) -> dict[str, Any]:
    fields = {"structure": str, "weights": str, "float32": list}
    entry = {"node": str, "number": int, "weights": bool, "why": str}

    def has(item: Any, types: Mapping[str, type]) -> bool:
        return isinstance(item, dict) and all(type(item.get(key)) is kind for key, kind in types.items())

    if not (has(value, fields) and all(has(item, entry) for item in value["float32"])):
        raise ValueError("as it was written, or left out so that it is measured again")
    return dict(value)


def structure_digest(model: ir.Model) -> str:
    text = " ".join(node.op_type for node in graph.all_nodes(model.graph))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def weights_digest(model: ir.Model) -> str:
    digest = hashlib.sha256()
    for tensor in stored_tensors(model):
        digest.update(tensor.tobytes() if tensor.dtype == ir.DataType.FLOAT else b"-")
    return digest.hexdigest()[:16]


def _find_sensitive_nodes(action: HandEdit, workspace: Workspace) -> Measurement:
    return partial(_measure, action, Draft(workspace))


def _measure(action: HandEdit, draft: Draft, subjects: Subjects, settings: Settings) -> HandEdit:
    """The edit with its measurements. Stored ones are kept if they were made on these very weights."""
    from surgery.edits.precision.search import Float32Search
    from surgery.run.runner import Runner

    model = draft.model
    digests = {"structure": structure_digest(model), "weights": weights_digest(model)}
    if (old := action.get("measured")) is not None and all(old[key] == digests[key] for key in digests):
        return replace(action, prepared=True)
    kept = [draft.node(name) for name in action.get("keep")]
    with Runner(settings) as runner:
        search = Float32Search(model, runner, subjects(runner), action.get("weights_only"))
        for node in kept:
            search.keep(node, "it was listed in `keep`")
        remark = search.run(action.get("budget"))
    entries = [
        {"node": node.name, "number": number, "weights": node in search.full_weights, "why": search.reasons[node]}
        for number, node in enumerate(graph.all_nodes(model.graph))
        if node in search.reasons
    ]
    arguments = {**action.arguments, "measured": {**digests, "float32": entries}}
    return replace(action, arguments=arguments, remark=remark, prepared=True)


@edit(
    "Half precision",
    prepare=_find_sensitive_nodes,
    offered=False,  # it has a panel of its own
    budget=BUDGET.or_none(),
    keep=NODES,
    weights_only=FLAG,
    keep_io_types=FLAG,
    measured=Kind(_measured, measured=True).or_none(),
)
def to_fp16(
    draft: Draft,
    budget: float | None = DEFAULT_BUDGET,
    keep: Sequence[str] = (),
    weights_only: bool = False,
    keep_io_types: bool = True,
    measured: Mapping[str, Any] | None = None,
) -> None:
    planner = Planner(draft.model)
    if measured is None or measured["structure"] != structure_digest(draft.model):
        raise DoesNotApplyError("Half precision was measured on another graph. Call `to_fp16` again.")
    if not all(0 <= entry["number"] < len(planner.nodes) for entry in measured["float32"]):
        raise SurgeryError("The measurements name a node that the model lacks. Leave `measured` out.")
    wide = {planner.nodes[entry["number"]]: entry["why"] for entry in measured["float32"]}
    full = {planner.nodes[entry["number"]] for entry in measured["float32"] if entry["weights"]}
    plan, size = planner.plan(wide, full, weights_only=weights_only), graph.weight_bytes(draft.model)
    convert(draft.model, plan, draft.taken, keep_io_types=keep_io_types or weights_only)
    smaller = graph.weight_bytes(draft.model)
    if not plan.half and smaller == size:
        cause = next((f"{node.name}: {why}" for node, why in plan.reasons.items()), "")
        way = f"Everything has to stay in float32 ({cause}). Give a larger budget." if cause else ""
        raise SurgeryError(way or "The model has no float32 work or large float32 weight that could be halved.")
    draft.exact, draft.budget, draft.reshapes = False, budget, False
    draft.notes = {node.name or "": why for node, why in plan.reasons.items()}
    draft.touched += plan.reasons
    share = smaller / size if size else 1
    draft.detail = f"{counted(len(plan.reasons), 'node')} kept in float32, weights at {share:.0%}"
    if weights_only:
        draft.detail = f"weights only, {draft.detail}"

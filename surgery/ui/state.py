"""The workbench as data for the browser (static/types.d.ts has the shape), and as text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from surgery import targets
from surgery.editor import Editor, store_of
from surgery.graph import all_nodes, count_ops, opset_of
from surgery.graph.opsets.convert import OLDEST_OPSET
from surgery.history.autosave import Autosave
from surgery.history.proposal import Proposal
from surgery.rules import RULES
from surgery.text import counted
from surgery.ui import history
from surgery.ui.context import Context, Measured
from surgery.ui.drawing import text
from surgery.ui.quantized import quantization_among
from surgery.ui.wording import for_page

if TYPE_CHECKING:
    from surgery.parity.report.report import Report

MOST_STEPS = 12
MOST_OPS = 12
_NARROW = {ir.DataType[name] for name in ("FLOAT16", "BFLOAT16", "INT8", "UINT8", "INT4", "UINT4")}


def describe(context: Context) -> dict[str, Any]:
    editor, against = context.editor, context.against
    state = {
        "revision": context.store.revision,
        "name": title(context),
        "comparing": against is not None,
        "ops": [context.baseline_ops, context.viewer.count_ops()],
        "opset": editor.opset,
        "opsets": sorted({opset_of(context.store.original), *range(OLDEST_OPSET, context.highest_opset + 1)}),
        "target": str(editor.target),
        "targets": [*targets.NAMES, *map(str, context.store.own_targets)],
        "strategy": editor.strategy,
        "exportPath": context.export_path,
        "undo": None,
        "redo": None,
        "scanning": False,
        "hasOwnInputs": editor.inputs is not None,
        "feedKey": context.looking.key,
        "hasDroppedInputs": context.looking.dropped is not None,
        "quantization": getattr(quantization_among(editor.steps), "id", None),
        "taught": [block.name for block in context.store.options.blocks],
        "parity": parity_result(context, context.check) if context.check else None,
        "view": context.viewer.describe(),
    }
    state |= dict.fromkeys(("proposals", "nearMisses", "problems", "steps", "history", "offer", "marks"), ())
    return state if context.autosave is None else state | _review(context, context.autosave)


def title(context: Context) -> str:
    return context.editor.name if context.against is None else f"{context.editor.name} against {context.against.name}"


def saved_reviews(autosave: Autosave) -> list[dict[str, Any]]:
    return [
        {
            "id": review.id,
            "saved": f"{review.saved.day} {review.saved:%B %Y at %H:%M}",
            "decisions": review.decisions,
            "contents": review.contents,
        }
        for review in autosave.earlier()
    ]


def _review(context: Context, autosave: Autosave) -> dict[str, Any]:
    editor, store, steps = context.editor, context.store, context.editor.steps
    review = {
        "problems": [*editor.rule_errors.values(), *filter(None, [autosave.problem])],
        "steps": [
            {
                "id": s.id,
                "rule": s.rule,
                "title": s.title,
                "detail": s.detail,
                "place": history.place_of(s.id),
                "exact": s.exact,
            }
            for s in steps
        ],
        "history": history.listed(store.history(), steps),
        "undo": history.in_words(store.next_undo()),
        "redo": history.in_words(store.next_redo()),
        "offer": saved_reviews(autosave) if autosave.offers_restore else [],
    }
    if context.first_proposal is not None:
        return review | {"proposals": [_proposal(context.first_proposal, {})], "scanning": True}
    rejected = {proposal.id: proposal for proposal in editor.rejected}
    titles = {rule.name: rule.title for rule in RULES}
    return review | {
        "proposals": [_proposal(proposal, rejected) for proposal in (*editor.proposals, *rejected.values())],
        "nearMisses": [
            {
                "id": f"near miss {miss.rule}@{miss.culprit} {miss.nodes[-1:]} {miss.reason}",
                "title": titles.get(miss.rule, miss.rule),
                "nodes": miss.nodes,
                "reason": miss.reason,
                "culprit": miss.culprit,
                "opset": miss.opset,
            }
            for miss in editor.near_misses
        ],
        "marks": _marks(editor),
    }


def _marks(editor: Editor) -> list[dict[str, str]]:
    """What the target cannot run, and what a conversion to float16 has kept wide."""
    marks = [
        {"node": node, "op": node, "kind": "wide", "label": "float32", "text": for_page(why)}
        for node, why in _kept_wide(editor).items()
    ]
    for obstacle in editor.obstacles:
        kind = "unsupported" if obstacle.blocking else "warning"
        why = for_page(f"{obstacle.reason}. {obstacle.remedy}.")
        marks.append({"node": obstacle.node, "op": obstacle.op, "kind": kind, "label": kind, "text": why})
    return marks


def _kept_wide(editor: Editor) -> dict[str, str]:
    """Why each node was kept in float32, for those that are still in the model."""
    notes = {node: why for step in editor.steps for node, why in step.notes.items()}
    nodes = list(all_nodes(store_of(editor).model.graph)) if notes else []
    if not any(value is not None and value.dtype in _NARROW for node in nodes for value in node.inputs):
        return {}  # the conversion has been reversed since
    present = {node.name for node in nodes}
    return {node: why for node, why in notes.items() if node in present}


def _proposal(proposal: Proposal, rejected: Mapping[str, Proposal]) -> dict[str, Any]:
    return {
        "id": proposal.id,
        "rule": proposal.rule,
        "title": proposal.title,
        "detail": proposal.detail,
        "summary": proposal.summary,
        "becomes": proposal.becomes,
        "exact": proposal.exact,
        "betterOpset": proposal.better_opset,
        "parts": proposal.parts,
        "place": history.place_of(proposal.id),
        "rejected": proposal.id in rejected,
        "heldBy": [
            {"id": name, "title": rejected[name].title, "place": history.place_of(name)}
            for name in proposal.held_back_by
        ],
    }


def figure(error: float | None) -> str:
    from surgery.parity import evidence

    return evidence.figure(error)


def parity_result(context: Context, check: Measured[Report]) -> dict[str, Any]:
    report = check.result
    steps = sorted(report.steps, key=lambda step: (step.evidence.verdict == "pass", -(step.evidence.error or 0)))
    tables = {
        "Outputs": [[output.name, figure(output.error), output.verdict] for output in report.outputs],
        "Steps" if len(steps) <= MOST_STEPS else f"The worst of {len(steps)} steps": [
            [step.title, figure(step.evidence.error), step.evidence.verdict] for step in steps[:MOST_STEPS]
        ],
    }
    return {
        "verdict": report.verdict,
        "reason": for_page(report.reason),
        "stale": check.revision != context.store.revision,
        "files": [str(file) for file in report.files],
        "written": report.written,
        "obstacles": sum(it["blocking"] for each in report.sections for it in each.data.get("obstacles", ())),
        "tables": [(name, {"head": ["", "Error", ""], "rows": rows}) for name, rows in tables.items() if rows],
        "sections": [(each.title, each.verdict, for_page(each.text), each.command) for each in report.sections],
    }


def summary(context: Context, with_advice: bool = True) -> list[str]:
    editor, ops = context.editor, count_ops(context.store.model)
    change = f"{context.baseline_ops:,} → " if ops != context.baseline_ops else ""
    lines = [text.clip(title(context), 100), f"{change}{counted(ops, 'op')}, opset {editor.opset}"]
    if context.against is not None:
        statuses = Counter(item.facts.get("status") for item in context.viewer.items.values())
        counts = ", ".join(f"{statuses[status]} {status}" for status in ("added", "removed", "changed"))
        return [*lines, counts, *(text.clip(each.text, 100) for each in context.viewer.model_differences[:MOST_OPS])]
    if context.first_proposal is not None:
        used = Counter(item.title for item in context.viewer.items.values() if item.node is not None)
        lines += ["", f"First proposal: {context.first_proposal.title}", "", "The commonest ops"]
        return lines + [f"{number:5}  {op}" for op, number in used.most_common(MOST_OPS)]
    kinds = Counter((proposal.title, proposal.exact) for proposal in editor.proposals)
    lines += ["", counted(kinds.total(), "proposal")]
    lines += [f"{number:5}  {name}{'' if exact else ' (changes results)'}" for (name, exact), number in kinds.items()]
    if held_back := sum(bool(proposal.held_back_by) for proposal in editor.proposals):
        lines.append(f"{held_back} of them held back by a rejection")
    misses = counted(len(editor.near_misses), "near miss", "near misses")
    lines.append(f"{len(editor.steps)} done, {len(editor.rejected)} rejected, {misses}")
    if with_advice:
        lines += [
            "",
            "In Jupyter this is a workbench. Here, use its .editor: .proposals, .approve_all(), .export(path)",
        ]
    return lines

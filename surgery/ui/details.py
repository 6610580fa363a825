"""What the inspectors show beyond the drawing."""

from __future__ import annotations

import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from surgery.analysis import costs, kinds
from surgery.analysis.constants import MOST_INLINE_ELEMENTS, is_constant_node, stored_tensor
from surgery.graph import Array, all_nodes, content, count_ops, dims
from surgery.graph.schema import schema_at
from surgery.graph.sizes import public_name
from surgery.ui.drawing import text

BINS = 48
MOST_VALUES = 64
LONGEST_TEXT = 4000
_TYPEABLE = {ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")}
_COMPOSITE_FLAGS = ("has_function", "has_context_dependent_function")
_CHUNK = 1 << 22


def _shortened(words: str) -> str:
    return words if len(words) <= LONGEST_TEXT else f"{words[:LONGEST_TEXT]}… ({len(words):,} characters)"


def metadata(properties: Mapping[str, str], doc: str | None = None) -> list[tuple[str, str]]:
    return [
        *([("doc", _shortened(doc))] if doc else []),
        *((key, _shortened(value)) for key, value in properties.items()),
    ]


def node_details(node: ir.Node, model: ir.Model) -> dict[str, Any]:
    schema = schema_at(node.op_type, model.opset_imports.get(node.domain), node.domain)
    function = model.functions.get(node.op_identifier())
    documentation = function.doc_string if function is not None else schema.doc if schema else None
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return {
        "attributes": [(a.name, _shortened(text.attribute_text(a, 8, MOST_VALUES))) for a in node.attributes.values()],
        "metadata": metadata(node.metadata_props, node.doc_string),
        "documented": f"{name}, since opset {schema.since_version}" if schema else name,
        "documentation": _reflow(documentation or ""),
        "settable": _settable(node, schema),
        "operands": [value.name if value is not None else "" for value in node.inputs],
        "passable": _passable(node),
        "expandable": function is not None or any(getattr(schema, flag, False) for flag in _COMPOSITE_FLAGS),
    }


def _passable(node: ir.Node) -> list[tuple[int, str | None]]:
    """The position and name of each input that a bypass could hand on, leaving out constants."""
    given = dict.fromkeys(value for value in node.inputs if value is not None)
    data = [value for value in given if stored_tensor(value) is None and content(value) is None]
    return [(node.inputs.index(value), value.name) for value in data]


def _settable(node: ir.Node, schema: onnx.defs.OpSchema | None) -> list[dict[str, str]]:
    """The attributes that can be typed in: those that the node has, then the rest that its op takes."""
    described = {name: " ".join(a.description.split()) for name, a in schema.attributes.items()} if schema else {}
    values = {a.name: text.attribute_text(a, 8, sys.maxsize) for a in node.attributes.values() if a.type in _TYPEABLE}
    unset = {name: "" for name in described if name not in node.attributes}
    return [
        {"name": name, "value": value, "about": textwrap.shorten(described.get(name, ""), 240)}
        for name, value in (values | unset).items()
    ]


def _reflow(documentation: str) -> str:
    """Join the lines of each plain paragraph, which were broken for a wider page."""
    return re.sub(r"(?<=[\w,.;)`]) *\n(?=[A-Za-z(\"][^=\n]*$)", " ", textwrap.dedent(documentation).strip(), flags=re.M)


def contents(nodes: list[ir.Node]) -> list[tuple[str, str]]:
    return [(op, f"{number:,}") for op, number in Counter(node.op_type for node in nodes).most_common()]


def cost_facts(nodes: list[ir.Node], flops: costs.Flops | None) -> list[tuple[str, str]]:
    parameters, size = costs.weight_totals(nodes)
    facts = [("Parameters", f"{parameters:,} ({costs.quantity(size, 'B')})")] if parameters else []
    if flops is not None:
        counts = [flops.by_node.get(node.name or "") for node in nodes]
        total, is_partial = sum(filter(None, counts)), None in counts
        if total or not is_partial:
            facts.append(("FLOPs", f"{'at least ' if is_partial else ''}{costs.quantity(total)}"))
        if total and flops.assuming:
            facts.append(("at", flops.assuming))
    return facts


def tensor_details(value: ir.Value, model: ir.Model) -> dict[str, Any]:
    """What decides which edits a tensor is offered."""
    inputs = model.graph.inputs if value in model.graph.inputs else ()
    return {
        "metadata": metadata(value.metadata_props, value.doc_string),
        "isInput": value in model.graph.inputs,
        "isWeight": stored_tensor(value) is not None,
        "inMainGraph": value.graph is model.graph,
        "outputs": [output.name for output in model.graph.outputs],
        "dims": _typed_shape(value),
        "otherInputs": [(it.name, _typed_shape(it)) for it in inputs if it is not value and it.const_value is None],
    }


def _typed_shape(value: ir.Value) -> str:
    return ", ".join(str(dim) if isinstance(dim, int) else public_name(dim) or "?" for dim in dims(value) or ())


def weight_details(tensor: ir.TensorProtocol) -> dict[str, Any]:
    return array_details(tensor.numpy(), tensor.nbytes)


def _finite_chunks(array: Array) -> Iterator[Array]:
    """A float64 copy of a whole embedding table may not fit in memory."""
    flat = array.reshape(-1)
    chunks = (flat[start : start + _CHUNK].astype(np.float64) for start in range(0, flat.size, _CHUNK))
    return (finite for chunk in chunks if (finite := chunk[np.isfinite(chunk)]).size)


def finite_span(arrays: Sequence[Array]) -> tuple[float, float] | None:
    ends = [end for array in arrays for chunk in _finite_chunks(array) for end in (chunk.min(), chunk.max())]
    return (min(ends), max(ends)) if ends else None


def array_details(array: Array, nbytes: int, span: tuple[float, float] | None = None) -> dict[str, Any]:
    """`span` is that of the histogram, where two are to be compared."""
    details: dict[str, Any] = {"statistics": [("Elements", f"{array.size:,}")]}
    if array.size <= MOST_VALUES:
        details["values"] = _shortened(", ".join(text.scalar_text(value, 7) for value in array.ravel().tolist()))
    if array.size < 2 or array.dtype.kind in "OSUc":
        return details
    details["statistics"].append(("Size", costs.quantity(nbytes, "B")))
    with np.errstate(all="ignore"):
        parts = np.array([(c.size, c.min(), c.max(), c.sum(), np.count_nonzero(c)) for c in _finite_chunks(array)])
        finite = int(parts[:, 0].sum()) if parts.size else 0
        if finite:
            low, high, mean = parts[:, 1].min(), parts[:, 2].max(), parts[:, 3].sum() / finite
            deviation = (sum(np.square(chunk - mean).sum() for chunk in _finite_chunks(array)) / finite) ** 0.5
            numbers = {"Minimum": low, "Maximum": high, "Mean": mean, "Deviation": deviation}
            details["statistics"] += [(name, f"{number:.5g}") for name, number in numbers.items()]
            details["statistics"].append(("Zeros", f"{(finite - parts[:, 4].sum()) / array.size:.1%}"))
            low, high = span or (low, high)
            if 0 < high - low < np.inf and array.size > MOST_INLINE_ELEMENTS:
                counts = sum(np.histogram((c - low) / (high - low), BINS, (0, 1))[0] for c in _finite_chunks(array))
                details["histogram"] = {
                    "counts": np.asarray(counts).tolist(),
                    "low": f"{low:.4g}",
                    "high": f"{high:.4g}",
                }
    if finite < array.size:
        details["statistics"].append(("NaN or infinite", f"{array.size - finite:,}"))
    return details


def model_details(model: ir.Model) -> dict[str, Any]:
    def ports(values: list[ir.Value]) -> list[tuple[str, str | None, str]]:
        return [("", value.name, text.type_texts(value)[0]) for value in values]

    def kind(node: ir.Node) -> str:
        return "function" if node.op_identifier() in model.functions else kinds.kind(node.op_type)

    used = Counter((node.op_type, kind(node)) for node in all_nodes(model.graph) if not is_constant_node(node))
    facts = {
        "Producer": f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        "IR version": str(model.ir_version),
        "Opsets": ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model.opset_imports.items()),
        "Ops": f"{count_ops(model):,}",
        "Functions": str(len(model.functions) or ""),
    }
    return {
        "facts": [(name, value) for name, value in facts.items() if value],
        "inputs": ports([value for value in model.graph.inputs if value.const_value is None]),
        "outputs": ports(list(model.graph.outputs)),
        "ops": [(op, op_kind, number) for (op, op_kind), number in used.most_common()],
        "metadata": metadata(model.metadata_props),
        "doc": _shortened(model.doc_string or model.graph.doc_string or ""),
    }

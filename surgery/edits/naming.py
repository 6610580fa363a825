"""Change names and metadata, which no result depends on."""

import re

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.analysis.contents import Node
from surgery.edits.annotations import stated_shape
from surgery.edits.arguments import NAME, NEW_NAME, OLD_NAME, TEXT
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph.facts import DECLARED, STORED_NAME
from surgery.rewrite.step import DoesNotApplyError
from surgery.text import choose, listing

_FIELDS = ("doc_string", "producer_name", "producer_version", "domain", "model_version")


def dimension_names(model: ir.Model) -> list[str]:
    shapes = (stated_shape(graph.declared(value)) or () for value in graph.all_values(model.graph))
    return list(dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str) and dim != "?"))


def kind_of(model: ir.Model, name: object) -> str:
    """What a name means, where the caller does not say. A tensor goes before a node of the same name."""
    if isinstance(name, ir.Node | Node):
        return "node"
    if any(value.name == name for value in graph.all_values(model.graph)):
        return "tensor"
    if any(node.name == name for node in graph.all_nodes(model.graph)):
        return "node"
    return "dimension" if name in dimension_names(model) else "tensor"


@edit("Rename", old=OLD_NAME, new=NEW_NAME, kind=NAME)
def rename(draft: Draft, old: str, new: str, kind: str = "tensor") -> None:
    choose("kind of name", kind, ["tensor", "node", "dimension"])
    draft.subject, draft.detail, draft.reshapes = old, f"{old} → {new}", False
    if kind == "dimension":
        _rename_dimension(draft, old, new)
        return
    item = draft.node(old) if kind == "node" else draft.tensor(old)
    if new in (draft.nodes if kind == "node" else draft.values):
        raise SurgeryError(f"The model already has a {kind} {new!r}. Choose another name, or rename that one first.")
    if isinstance(item, ir.Node):
        item.name = new
        item.meta.pop(STORED_NAME, None)
        draft.touched.append(item)
    else:
        graph.rename_value(item, new)
        draft.renames[old] = new
        draft.touched += filter(None, [item.producer()])


def _rename_dimension(draft: Draft, old: str, new: str) -> None:
    if old not in (names := dimension_names(draft.model)):
        hint = f"It has {listing(names)}." if names else "Name a size with `set_shape`."
        raise DoesNotApplyError(f"The model has no dimension {old!r}. {hint}")
    if new == old or re.fullmatch(r"-?\d+", new):
        raise SurgeryError(f"{new!r} is not a new name for the dimension. To fix its size, use `set_shape`.")
    word = re.compile(rf"(?<![\w.]){re.escape(old)}(?![\w.(])")  # exporters also write `2*batch`
    for value in draft.values.values():
        if (info := graph.declared(value)) is not None:
            value.meta[DECLARED] = renamed = onnx.ValueInfoProto()
            renamed.CopyFrom(info)
            for dim in renamed.type.tensor_type.shape.dim:
                if dim.dim_param == old or (re.search(r"[-+*/(]", dim.dim_param) and word.search(dim.dim_param)):
                    dim.dim_param = new if dim.dim_param == old else word.sub(lambda _: new, dim.dim_param)


@edit("Set metadata", key=NAME, value=TEXT.or_none())
def set_metadata(draft: Draft, key: str, value: str | None) -> None:
    draft.subject, draft.reshapes = key, False
    if value is None:
        draft.detail = f"{key} removed"
    else:
        draft.detail = f"{key} = {value[:60]}…" if len(value) > 60 else f"{key} = {value}"
    if key == "model_version" and value is not None:
        if not re.fullmatch(r"[0-9]{1,18}", value):
            raise SurgeryError(f"The model_version is a whole number, not {value!r}. Use another key for text.")
        draft.model.model_version = int(value)
    elif key in _FIELDS:
        setattr(draft.model, key, value)
    elif value is not None:
        draft.model.metadata_props[key] = value
    elif draft.model.metadata_props.pop(key, None) is None:
        raise SurgeryError(f"The metadata has no key {key!r}. It has: {listing(draft.model.metadata_props) or 'none'}.")

"""Wrong edits that ordinary inputs do not show: each needs a rare value, size or id."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from benchmarks.aimed_graphs import f4, ints

Change = Callable[[onnx.ModelProto], set[str]]  # edits the model, and returns the tensors whose nodes it touched


@dataclass(frozen=True)
class AimedEdit:
    kind: str
    place: str
    change: Change


@dataclass(frozen=True)
class Seen:
    """One tensor's values on the ordinary feeds and on the far ones."""

    usual: list[np.ndarray]
    far: list[np.ndarray]


def _all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def _maker(model: onnx.ModelProto, tensor: str) -> onnx.NodeProto:
    return next(node for node in _all_nodes(model.graph) if tensor in node.output)


def after(tensor: str, text: str, **constants: object) -> Change:
    """Put the nodes in `text`, which read `x` and write `y`, between a tensor and its readers."""

    def change(model: onnx.ModelProto) -> set[str]:
        nodes = list(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)
        for node in nodes:
            node.input[:] = [tensor if name == "x" else name and f"added_{name}" for name in node.input]
            node.output[:] = [f"added_{name}" for name in node.output]
        for node in _all_nodes(model.graph):
            node.input[:] = ["added_y" if name == tensor else name for name in node.input]
        start = next((index + 1 for index, node in enumerate(model.graph.node) if tensor in node.output), 0)
        for offset, node in enumerate(nodes):
            model.graph.node.insert(start + offset, node)
        for name, value in constants.items():
            array = onnx.numpy_helper.from_array(np.asarray(value))
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [f"added_{name}"], value=array))
        return {name for node in nodes for name in node.output}

    return change


def weight(name: str, new: Callable[[np.ndarray], object]) -> Change:
    """Give an initializer the values `new(old values)`."""

    def change(model: onnx.ModelProto) -> set[str]:
        tensor = next(each for each in model.graph.initializer if each.name == name)
        old = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(new(old.copy()), old.dtype), name))
        return {node.output[0] for node in _all_nodes(model.graph) if name in node.input}

    return change


def number(name: str, value: float) -> Change:
    return weight(name, lambda old: np.full_like(old, value))


def rows(name: str, which: object, value: float = 0) -> Change:
    def overwritten(table: np.ndarray) -> np.ndarray:
        table[which] = value
        return table

    return weight(name, overwritten)


def node(tensor: str, op: str | None = None, inputs: list[str] | None = None, **attributes: object) -> Change:
    """Change the node that makes a tensor. An attribute of None is removed, and a dict replaces items of a list."""

    def change(model: onnx.ModelProto) -> set[str]:
        maker = _maker(model, tensor)
        maker.op_type, maker.input[:] = op or maker.op_type, inputs or list(maker.input)
        values = {each.name: onnx.helper.get_attribute_value(each) for each in maker.attribute}
        for name, value in attributes.items():
            if isinstance(value, dict):
                value = [value.get(index, item) for index, item in enumerate(values[name])]
            values[name] = value
        del maker.attribute[:]
        maker.attribute.extend(onnx.helper.make_attribute(k, v) for k, v in values.items() if v is not None)
        return {maker.output[0]}

    return change


def _resize_by_scales(model: onnx.ModelProto) -> set[str]:
    model.graph.initializer.append(onnx.numpy_helper.from_array(f4([1, 1, 2, 2]), "twice"))
    return node("up", inputs=["p2", "", "twice"])(model)


def _function_bound(value: float) -> Change:
    def change(model: onnx.ModelProto) -> set[str]:
        model.functions[0].node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(f4(value)))
        return {"a1"}

    return change


# Edits of what the three graphs hold already.
WRITTEN: dict[str, list[tuple[str, str, Change]]] = {
    "detector": [
        ("bound moved", "white 127", number("white", 127)),
        ("bound moved", "white 256", number("white", 300)),
        ("bound moved", "highest", number("highest", 640)),
        ("bound moved", "lowest", number("lowest", -500)),
        ("function body", "Relu6 to 8", _function_bound(8)),
        ("function body", "Relu6 to no bound", _function_bound(3e38)),
        ("NMS setting", "overlap 0.45", number("overlap", 0.45)),
        ("NMS setting", "overlap 0.75", number("overlap", 0.75)),
        ("NMS setting", "most boxes", number("most_boxes", 40)),
        ("NMS setting", "least score", number("least_score", 0.55)),
        ("NMS setting", "centre boxes", node("selected", center_point_box=1)),
        ("length cap", "candidates 300", number("most_candidates", 300)),
        ("length cap", "candidates 2000", number("most_candidates", 2000)),
        ("odd size", "ceil_mode off", node("p1", ceil_mode=0)),
        ("odd size", "SAME as pads", node("c1", auto_pad=None, pads=[0, 0, 1, 1])),
        ("odd size", "end pads dropped", node("c2", pads=[1, 1, 0, 0])),
        ("odd size", "pool's end pads dropped", node("p2", pads=[1, 1, 0, 0])),
        ("odd size", "Resize by scales", _resize_by_scales),
        ("default", "gain", number("gain", 64)),
        ("ties", "last best class", node("classes", select_last_index=1)),
        *(("table rows", f"class {row}", rows("class_map", row, 0)) for row in (9, 21, 26, 41, 60, 76)),
    ],
    "tabular": [
        ("tree", "income split", node("trees", nodes_values={0: 80000.0})),
        ("tree", "deep split", node("trees", nodes_values={2: 15000.0})),
        ("tree", "second tree's split", node("trees", nodes_values={9: 100000.0})),
        ("tree", "far leaf", node("trees", target_weights={6: 0.2})),
        ("tree", "other feature", node("trees", nodes_featureids={9: 2})),
        ("ties", "tree's LEQ as LT", node("trees", nodes_modes={0: b"BRANCH_LT"})),
        ("ties", "age of 18", node("adult", "Greater")),
        ("special value", "missing as -1", node("filled", replaced_value_float=-1.0)),
        ("special value", "other filling", node("filled", imputed_value_floats=[30000.0])),
        ("category", "key", node("region", keys_int64s={4: 971})),
        ("category", "value", node("region", values_int64s={3: 2})),
        ("category", "new key", node("region", keys_int64s=[1, 44, 49, 81, 972, 33], values_int64s=[1, 2, 3, 4, 5, 2])),
        ("table rows", "prior", rows("priors", 5, 2)),
        ("bound moved", "binariser", node("rich", threshold=150000.0)),
        ("bound moved", "cap", number("most", 8)),
        ("bound moved", "income limit", rows("limits", 0, 20000)),
        ("default", "cutoff", number("cutoff", 0.6)),
        ("narrow integer", "country", after("country", "a = Cast<to=2>(x) y = Cast<to=7>(a)")),
    ],
    "decoder": [
        ("window", "64", number("window", 64)),
        ("window", "256", number("window", 256)),
        ("window", "one more", node("near", "LessOrEqual")),
        ("window", "dropped", node("visible", "Identity", ["causal"])),
        ("length cap", "cache of 256", number("oldest", -256)),
        ("length cap", "cache not cut", node("present_key", "Identity", ["joined"])),
        ("length cap", "positions cut", weight("places", lambda table: table[:512])),
        ("special value", "pad id", number("pad_id", 1)),
        ("special value", "pad kept", node("words_only", "Identity", ["embedded"])),
        ("bound moved", "high cap", number("high_cap", 30)),
        ("bound moved", "caps dropped", node("scores", "Identity", ["raw_scores"])),
        ("bound moved", "logit cap", number("logit_cap", 50)),
        ("ties", "last best token", node("tokens", select_last_index=1)),
        ("rare branch", "damping", number("damping", 0.9)),
        ("rare branch", "rewired", node("damped", inputs=["x", "damping"])),
        ("rare branch", "condition", number("trained_length", 512)),
        ("default", "temperature", number("temperature", 0.7)),
        ("table rows", "late positions", rows("places", slice(200, None))),
        ("table rows", "one position", rows("places", 700)),
        ("empty size", "last of the cache read", after(
            "past_key", "a = Gather<axis=1>(x, i) b = Mul(a, z) y = Add(x, b)", i=ints(-1), z=f4(0))),
    ],
}  # fmt: skip


def inserted(tensor: str, seen: Seen) -> Iterator[AimedEdit]:
    """New nodes after a tensor, which change nothing on the ordinary feeds."""
    edits = _on_integers(seen) if seen.far[0].dtype == np.int64 else _on_floats(seen)
    for kind, text, constants in (*edits, *_on_sizes(seen)):
        yield AimedEdit(kind, tensor, after(tensor, text, **constants))


Snippet = tuple[str, str, Mapping[str, object]]


def _largest(arrays: list[np.ndarray]) -> float:
    return max(float(array.max(initial=0)) for array in arrays)


def _on_floats(seen: Seen) -> Iterator[Snippet]:
    usual, far = _largest(seen.usual), _largest(seen.far)
    if far > 2 * usual > 0:
        bound = f4(np.sqrt(usual * far))
        yield "bound added", "y = Min(x, b)", {"b": bound}
        yield "bound added", "a = Sub(x, b) r = Relu(a) y = Sub(x, r)", {"b": bound}
        yield "outliers zeroed", "a = Abs(x) g = Greater(a, b) y = Where(g, z, x)", {"b": bound, "z": f4(0)}
    if any((array == 0).all() for array in seen.far) and not any((array == 0).any() for array in seen.usual):
        yield "special value", "e = Equal(x, z) y = Where(e, o, x)", {"z": f4(0), "o": f4(1)}


def _on_integers(seen: Seen) -> Iterator[Snippet]:
    rare = np.setdiff1d(*(np.concatenate([array.ravel() for array in side]) for side in (seen.far, seen.usual)))
    if rare.size > 1:
        value = rare[rare.size // 2]
        yield "special value", "e = Equal(x, a) y = Where(e, b, x)", {"a": value, "b": value - 1}
        yield "ids wrapped", "y = Mod(x, m)", {"m": rare[-1]}
        yield "bound added", "g = Greater(x, m) y = Where(g, m, x)", {"m": rare[-2]}


def _on_sizes(seen: Seen) -> Iterator[Snippet]:
    zero = np.zeros((), seen.far[0].dtype)
    for axis in range(seen.far[0].ndim):
        usual, far = (max(array.shape[axis] for array in side) for side in (seen.usual, seen.far))
        size = {"i": np.int64(axis), "z": zero}
        measured = "s = Shape(x) n = Gather(s, i)"
        if far > usual + 1:
            cap = (usual + far) // 2
            yield "length cap", "y = Slice(x, b, e, a)", {"b": ints(0), "e": ints(cap), "a": ints(axis)}
            zeroed = f"{measured} g = Greater(n, c) y = Where(g, z, x)"
            yield "large size", zeroed, size | {"c": np.int64(cap)}
        odd_usual, odd_far = (any(array.shape[axis] % 2 for array in side) for side in (seen.usual, seen.far))
        if odd_far and not odd_usual:
            even = f"{measured} h = Div(n, t) e = Mul(h, t) y = Slice(x, b, e, a)"
            yield "odd size", even, {"i": ints(axis), "t": ints(2), "b": ints(0), "a": ints(axis)}
        one_usual, one_far = (any(array.shape[axis] == 1 for array in side) for side in (seen.usual, seen.far))
        if one_far and not one_usual:
            yield "size of 1", f"{measured} g = Equal(n, o) y = Where(g, z, x)", size | {"o": np.int64(1)}


def of_tables(model: onnx.ModelProto, seen: Mapping[str, Seen]) -> Iterator[AimedEdit]:
    """Rows of a looked-up table that only the far feeds read."""
    tables = {each.name for each in model.graph.initializer}
    for each in model.graph.node:
        if each.op_type == "Gather" and each.input[0] in tables and (ids := seen.get(each.input[1])):
            far, usual = (np.concatenate([array.ravel() for array in side]) for side in (ids.far, ids.usual))
            rare = np.setdiff1d(far, usual)
            for row in rare[:: rare.size // 2 + 1]:
                yield AimedEdit("table rows", f"{each.input[0]}[{row}]", rows(each.input[0], int(row)))

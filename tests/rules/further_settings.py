"""Give each node of the rule cases each further attribute, optional input and optional output of its schema.

Where ONNX Runtime runs the result, approving everything must keep what it gives. `python -m
tests.rules.further_settings` tries every node, at the case's own opset and at the newest.
"""

import copy
import sys

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import surgery
from surgery.graph import runtime
from tests.judge import feeds, same_results, session
from tests.rules.test_cases import CASES, load

OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
WORDS = {
    "approximate": ["tanh"],
    "auto_pad": ["SAME_UPPER", "SAME_LOWER"],
    "coordinate_transformation_mode": ["align_corners", "half_pixel"],
    "keep_aspect_ratio_policy": ["not_larger"],
    "mode": ["edge", "linear", "CRD", "DCR"],
    "nearest_mode": ["ceil"],
    "reduction": ["add"],
}


def _attribute_values(name, kind):
    if name == "saturate":
        return []  # ONNX Runtime takes a 0 for float8 alone, and otherwise leaves the result unwritten
    if kind == AttributeProto.INT:
        return [1, 0, 2, -1] if "axis" in name else [1, 0]
    if kind == AttributeProto.FLOAT:
        return [0.37]
    if kind == AttributeProto.INTS:
        return [[number] * count for number in (1, 2) for count in (1, 2, 3, 4, 6)]
    return WORDS.get(name, []) if kind == AttributeProto.STRING else []


def _input_values(formal):
    if formal.types == {"tensor(bool)"}:
        return []  # a Dropout in training is random
    if formal.name in ("axes", "steps", "split", "k", "nonpad_kv_seqlen", "position_ids"):
        return [np.array(each, np.int64) for each in (1, [1], [2], [-1], [1, 0], [2, 2], [1, 3])]
    shapes = [(), (1,), (2,), (3,), (4,), (6,), (8,), (1, 2, 3, 4)]
    return [np.random.default_rng(0).uniform(0.2, 0.9, shape).astype(np.float32) for shape in shapes]


def _put(names, index, name):
    names.extend([""] * (index + 1 - len(names)))
    names[index] = name


def _set_attribute(name, value):
    return lambda graph, node: node.attribute.append(helper.make_attribute(name, value))


def _set_input(index, array):
    def change(graph, node):
        graph.initializer.append(numpy_helper.from_array(array, "further"))
        _put(node.input, index, "further")

    return change


def _set_output(index):
    def change(graph, node):
        _put(node.output, index, "further")
        graph.output.add(name="further")

    return change


def _further(node, schema):
    """For each setting that a node lacks, its name and the changes that may give it a usable value."""
    for name, attribute in schema.attributes.items():
        if all(given.name != name for given in node.attribute):
            default = helper.get_attribute_value(attribute.default_value) if attribute.default_value.name else None
            values = _attribute_values(name, int(attribute.type))
            yield name, [_set_attribute(name, value) for value in values if value != default]
    for index, formal in enumerate(schema.inputs):
        if formal.option == OPTIONAL and not any(node.input[index : index + 1]):
            yield formal.name, [_set_input(index, array) for array in _input_values(formal)]
    for index, formal in enumerate(schema.outputs):
        if formal.option == OPTIONAL and not any(node.output[index : index + 1]):
            yield formal.name, [_set_output(index)]


def _runs(proto):
    try:
        runner = session(proto)
        for feed in feeds(proto):
            runner.run(None, feed)
    except Exception:
        return False
    return True


def variants(original, done):
    """Each (op, setting) and a model that has it and runs, for the settings that are not in `done`."""
    opset = next(entry.version for entry in original.opset_import if not entry.domain)
    open_ended = copy.deepcopy(original)
    del open_ended.graph.value_info[:]
    for output in open_ended.graph.output:
        output.type.tensor_type.ClearField("shape")
    for place, node in enumerate(original.graph.node):
        if node.domain or node.op_type == "Constant" or not onnx.defs.has(node.op_type, opset):
            continue
        for name, changes in _further(node, onnx.defs.get_schema(node.op_type, opset)):
            for change in changes if (node.op_type, name) not in done else ():
                variant = copy.deepcopy(open_ended)
                change(variant.graph, variant.graph.node[place])
                if _runs(variant):
                    yield (node.op_type, name), onnx.shape_inference.infer_shapes(variant)
                    break


def fault(variant):
    """How approving everything changes a model's results, or None. ONNX Runtime's rules come on top of the others."""
    editor = surgery.open(variant, target="onnxruntime")
    editor.approve_all()
    return editor.rule_errors or same_results(variant, editor.to_proto())


def at_newest_opset(original):
    try:
        return surgery.open(original, opset=runtime.NEWEST_OPSET).to_proto()
    except surgery.SurgeryError:
        return original


def main(words):
    tried = wrong = 0
    for name, text in CASES.items():
        if words and not any(word in name for word in words):
            continue
        for original in (load(text), at_newest_opset(load(text))):
            for setting, variant in variants(original, ()):
                tried += 1
                if reason := fault(variant):
                    wrong += 1
                    print(name, setting, reason, flush=True)
    print(f"{wrong} of {tried} variants went wrong")
    return int(bool(wrong) or not tried)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

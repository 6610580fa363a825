"""Convert models of one random node to other opsets, and hold the results against ONNX Runtime.

The long run: python -m tests.graph.opsets.differential [--draws 20] [--seed 0] [--onnx-cases] [--refusals] [OP ...]
"""

import argparse
import collections
import functools
import re
import sys
import warnings
import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi import _pybind_state

from surgery import SurgeryError, graph
from surgery.graph import runtime
from surgery.graph.io.encode import encode
from surgery.graph.opsets.convert import OLDEST_OPSET
from surgery.graph.schema import schema_at
from tests.graph.opsets.nodes import GENERATORS, Draw, tensor_type

OPSETS = range(OLDEST_OPSET, runtime.NEWEST_OPSET + 1)
TOLERANCE = {"float16": 1e-2, "float32": 2e-5, "float64": 2e-6}  # float64 ops have float32 attributes


@functools.cache
def versions():
    """For each op of the default domain, ONNX's or the runtime's: each version's schema, by the opsets that have it."""
    own = [schema for schema in _pybind_state.get_all_operator_schema() if ("", schema.name) in runtime.kernels()]
    found = collections.defaultdict(dict)
    for schema in (each for each in (*own, *onnx.defs.get_all_schemas_with_history()) if not each.domain):
        found[schema.name][schema.since_version] = schema
    spans = collections.defaultdict(dict)
    for op, schemas in sorted(found.items()):
        starts = sorted(schemas)
        for start, end in zip(starts, [*starts[1:], OPSETS.stop], strict=True):
            opsets = range(max(start, OPSETS.start), min(end, OPSETS.stop))
            if opsets and (not schemas[start].deprecated or op == "GroupNormalization"):  # the runtime still runs it
                spans[op][opsets] = schemas[start]
    return spans


def session(model):
    return runtime.session(model.SerializeToString())


def described(name, value, dynamic=()):
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, tensor_type(value[0].dtype), None)
    shape = [f"{name}_{axis}" if axis in dynamic else size for axis, size in enumerate(value.shape)]
    return helper.make_tensor_value_info(name, tensor_type(value.dtype), shape)


def draw_node(d, schema):
    """The node, and the value of each of its inputs."""
    inputs, parameters = GENERATORS[d.op](d)
    formals, attributes = [formal.name for formal in schema.inputs], {}
    for name, value in parameters.items():
        if value is not None and name in schema.attributes:
            kind = schema.attributes[name].type.name
            if kind == "TENSOR":
                value = numpy_helper.from_array(value)
            attributes[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        elif value is not None and name in formals:
            inputs += [None] * (formals.index(name) + 1 - len(inputs))
            inputs[formals.index(name)] = np.asarray(value)
    while inputs and inputs[-1] is None:
        inputs.pop()
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    wanted = [True] * d.outputs if isinstance(d.outputs, int) else d.outputs
    outputs = [f"y{index}" if given else "" for index, given in enumerate(wanted)]
    values = {name: value for name, value in zip(names, inputs, strict=True) if name}
    return helper.make_node(d.op, names, outputs, name="subject", **attributes), values


def draw_model(rng, op, opset, schema):
    """A model that the runtime runs, its feed and its results. None if the draw is not valid."""
    d = Draw(rng, op, opset, schema if isinstance(schema, onnx.defs.OpSchema) else None)
    node, values = draw_node(d, schema)
    nodes, feed, weights = [node], {}, []
    dynamic = d.pick((), (), (0,), range(8))
    for name, value in values.items():
        if isinstance(value, dict):
            [(maker, feed[f"{name}_plain"])] = value.items()
            nodes.insert(0, helper.make_node(maker, [f"{name}_plain"], [name]))
        elif (name == "x0" and op != "ConstantOfShape") or rng.random() < 0.2:
            feed[name] = value
        else:
            weights.append(numpy_helper.from_array(value, name))
    inputs = [described(name, value, dynamic if name == "x0" else ()) for name, value in feed.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    imports = [helper.make_opsetid("", opset)]
    model = helper.make_model(helper.make_graph(nodes, "g", inputs, outputs, weights), opset_imports=imports)
    model.ir_version = max(4, helper.find_min_ir_version_for(imports))
    try:
        results = session(model).run(None, feed)
        for info, value in zip(model.graph.output, results, strict=True):
            info.CopyFrom(described(info.name, value, range(8)))
        if op == "Optional":
            model.graph.output[0].type.CopyFrom(helper.make_optional_type_proto(model.graph.output[0].type))
        if (standard := schema_at(op, opset)) and not standard.deprecated:
            onnx.checker.check_model(model, full_check=True)
        crashes_in_a_function = standard is None and op.endswith("LayerNormalization")  # ONNX Runtime does, on loading
        if (nest := d.pick(None, None, in_a_branch, None if crashes_in_a_function else in_a_function)) is not None:
            nest(model, feed)
            results = session(model).run(None, feed)
    except Exception:  # the runtime's errors have no common base
        return None
    return model, feed, results


def in_a_branch(model, feed):
    branches = {}
    for side in ("then_branch", "else_branch"):
        branch = branches[side] = helper.make_graph(model.graph.node, side, [], model.graph.output)
        made = {name: f"{side}_{name}" for node in branch.node for name in node.output if name}
        for node in branch.node:
            node.input[:], node.output[:] = (
                [made.get(name, name) for name in each] for each in (node.input, node.output)
            )
        for info in branch.output:
            info.name = made[info.name]
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("If", ["go"], [info.name for info in model.graph.output], **branches))
    feed["go"] = np.array(True)
    model.graph.input.append(described("go", feed["go"]))


def in_a_function(model, feed):
    """Two calls deep, so that the outer function changes only through the inner one."""
    inputs = [each.name for each in (*model.graph.input, *model.graph.initializer)]
    outputs = [info.name for info in model.graph.output]
    model.opset_import.add(domain="own", version=1)
    for name in ("Inner", "Outer"):
        model.functions.append(helper.make_function("own", name, inputs, outputs, model.graph.node, model.opset_import))
        del model.graph.node[:]
        model.graph.node.append(helper.make_node(name, inputs, outputs, domain="own"))
    model.ir_version = max(model.ir_version, 8)


def difference(want, got):
    if isinstance(want, list):
        faults = (difference(*pair) for pair in zip(want, got, strict=False))
        return next(filter(None, faults), None) if len(want) == len(got) else "another number of results"
    if want is None or got is None:
        return None if want is got else "another optional"
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    if (tolerance := TOLERANCE.get(want.dtype.name)) is None:
        return None if np.array_equal(want, got) else "other values"
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    return None if np.allclose(got, want, tolerance, tolerance * min(scale, 100), equal_nan=True) else "other values"


def check(model, feed, want, opset):
    """What is wrong with the conversion to an opset or None, and the reason if it was refused."""
    refusal, loaded = None, graph.load(model)
    try:
        try:
            result = graph.convert_opset(loaded, opset)
        except SurgeryError as error:
            said = re.fullmatch(r"Cannot convert .*?: (\w+) '(.+?)' (.*)\. Choose (\d+)\.", str(error))
            if said is None or "is not a valid" in said[3]:
                return f"unclear refusal: {error} {error.__context__ and error.__context__.__cause__!r}", None
            refusal, opset = f"{said[1]} {said[3]}", int(said[4])
            if opset == graph.opset_of(loaded):
                return None, refusal
            result = graph.convert_opset(loaded, opset)
        converted = encode(result)
        onnx.checker.check_model(converted, full_check=True)
        if {entry.version for entry in converted.opset_import if not entry.domain} != {opset}:
            return "another opset", refusal
        return difference(want, session(converted).run(None, feed)), refusal
    except Exception as error:
        return f"at {opset}, {type(error).__name__}: {error}", refusal


def cases(op, opsets, seed, count, attempts=30):
    """Up to `count` valid draws of one version of an op, each with its generator."""
    for attempt in range(attempts * count):
        rng = np.random.default_rng([seed, zlib.crc32(op.encode()), opsets.start, attempt])
        if (case := draw_model(rng, op, int(rng.choice(opsets)), versions()[op][opsets])) is not None:
            yield rng, case
            if not (count := count - 1):
                return


def neighbours(opsets):
    """The opsets just across a version's two changes."""
    return [opset for opset in (opsets.start - 1, opsets.stop) if opset in OPSETS]


def drawn_conversions(ops, seed, draws):
    for op in ops or sorted(GENERATORS):
        for opsets in versions()[op]:
            for rng, case in cases(op, opsets, seed, draws, attempts=5):
                others = [opset for opset in OPSETS if opset not in opsets] or OPSETS
                for opset in {*neighbours(opsets), *rng.choice(others, 2).tolist()} - {case[0].opset_import[0].version}:
                    yield op, case, opset


def onnx_conversions(ops, seed):
    """The onnx package's own node tests. Parameters become weights in half of them."""
    from onnx.backend.test.case.node import collect_testcases

    rng = np.random.default_rng(seed)
    for case in collect_testcases(None):
        model, op = case.model, case.model.graph.node[0].op_type
        if (
            len(model.graph.node) > 1
            or model.opset_import[0].domain
            or (ops and op not in ops)
            or "training" in case.name
        ):
            continue
        source = model.opset_import[0].version = min(model.opset_import[0].version, OPSETS[-1])
        given = [np.asarray(value) if isinstance(value, np.generic) else value for value in case.data_sets[0][0]]
        feed = {info.name: value for info, value in zip(model.graph.input, given, strict=False)}
        for info in list(model.graph.input[1:]) if rng.random() < 0.5 and model.ir_version > 3 else ():
            if isinstance(feed[info.name], np.ndarray):
                model.graph.initializer.append(numpy_helper.from_array(feed.pop(info.name), info.name))
                model.graph.input.remove(info)
        try:
            onnx.checker.check_model(model, full_check=True)
            want = session(model).run(None, feed)
            if difference(want, session(model).run(None, feed)):  # it draws random numbers
                continue
        except Exception:
            continue
        for opset in {11, 13, 17, *rng.choice(OPSETS, 2).tolist()} - {source}:
            yield case.name, (model, feed, want), opset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--draws", type=int, default=20, help="for each version of each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--onnx-cases", action="store_true", help="take the onnx package's node tests instead")
    parser.add_argument("--refusals", action="store_true", help="list the reasons for refusals")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    source = (
        onnx_conversions(given.ops, given.seed)
        if given.onnx_cases
        else drawn_conversions(given.ops, given.seed, given.draws)
    )
    counts, refusals = collections.Counter(), collections.Counter()
    for name, case, opset in source:
        fault, refusal = check(*case, opset)
        counts["wrong" if fault else "refused" if refusal else "agree"] += 1
        if refusal:
            refusals[re.sub(r"at opset \d+", "there", refusal)] += 1
        if fault:
            text = re.sub(r"\s+", " ", onnx.printer.to_text(case[0]))
            print(
                f"{name} {case[0].opset_import[0].version} to {opset}: {' '.join(fault.split())}\n    {text[:2000]}",
                flush=True,
            )
    if given.refusals:
        print(*(f"refused {count}: {reason}" for reason, count in sorted(refusals.items())), sep="\n")
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("agree", "refused", "wrong")))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())

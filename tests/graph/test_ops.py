"""The table of operators agrees with ONNX's schemas and ONNX Runtime's."""

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from surgery.graph import ops, runtime
from surgery.graph.schema import schema_at, standard_ops


def test_every_name_is_an_operator():
    listed = set().union(*(each for each in vars(ops).values() if isinstance(each, frozenset))) - ops.TYPE_ATTRIBUTES
    assert listed - standard_ops() - {schema.name for schema in get_all_operator_schema()} == set()


def test_the_predicates_are_the_elementwise_ops_that_turn_numbers_into_bool():
    def is_predicate(schema):
        types = {each.type_param_str: set(each.allowed_type_strs) for each in schema.type_constraints}
        reads, gives = (types[formal.type_str] for formal in (schema.inputs[0], schema.outputs[0]))
        return gives == {"tensor(bool)"} != reads

    assert {name for name in ops.ELEMENTWISE if is_predicate(schema_at(name, None))} == ops.PREDICATES


def test_no_standard_reduction_quantised_or_random_op_is_missing():
    supported = {name: schema for name in standard_ops() if (schema := schema_at(name, runtime.NEWEST_OPSET))}

    def having(*words):
        return {name for name in supported if any(word in name for word in words)}

    assert having("Reduce") == ops.REDUCTIONS
    assert having("uantize", "QLinear", "Integer") == ops.QUANTISED & standard_ops()
    assert {name for name, schema in supported.items() if "seed" in schema.attributes} == ops.RANDOM | {"Dropout"}

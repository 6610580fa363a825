"""Load then save, with nothing approved, loses nothing."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import surgery
from surgery import graph
from tests import corpus
from tests.judge import same
from tests.text_models import model


def round_trip(proto):
    before = proto.SerializeToString()
    after = surgery.open(proto).to_proto()
    assert proto.SerializeToString() == before
    return after


def assert_lossless(proto):
    assert round_trip(proto) == proto


@pytest.mark.real
@pytest.mark.parametrize("name", [name for name in corpus.NAMES if not name.startswith("vit")])
def test_reference_model(name, tmp_path):
    (file,) = graph.save(graph.load(corpus.path(name)), tmp_path / "copy.onnx")
    assert file.read_bytes() == corpus.path(name).read_bytes()


def test_streamed_file_is_what_protobuf_would_write(tmp_path):
    loaded = graph.load(surgery.sample())
    (file,) = graph.save(loaded, tmp_path / "sample.onnx")
    assert file.read_bytes() == graph.to_proto(loaded).SerializeToString()


def test_notes_and_stale_annotations():
    proto = surgery.sample()
    proto.doc_string, proto.graph.doc_string, proto.model_version, proto.domain = "模型", "graph", 3, "org.example"
    helper.set_model_props(proto, {"characters": "a\nb"})
    proto.graph.node[0].doc_string = proto.graph.input[0].doc_string = proto.graph.initializer[0].doc_string = "note"
    proto.graph.node[0].metadata_props.add(key="source", value="line 3")
    proto.graph.metadata_props.add(key="k", value="v")
    proto.graph.value_info.append(helper.make_tensor_value_info("stem/Conv_output", TensorProto.FLOAT, [1, 16, 7, 7]))
    annotation = proto.graph.quantization_annotation.add(tensor_name="stem/Conv_output")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="stem/3")
    proto.training_info.add().algorithm.name = "training"
    assert_lossless(proto)
    conv = graph.load(proto).graph[0]
    assert [isinstance(dim, int) for dim in conv.outputs[0].shape] == [False, True, False, False]


def test_sparse_tensors():
    values, indices = numpy_helper.from_array(np.float32([2, 3]), "w"), numpy_helper.from_array(np.int64([1, 3]), "i")
    sparse = helper.make_sparse_tensor(values, indices, [4])
    proto = model("g (float[4] x, float[4] w, float[4] c) => (float[4] y) { m = Mul (x, w) y = Add (m, c) }")
    del proto.graph.input[1:]
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    assert_lossless(proto)
    assert graph.constant(graph.load(proto).graph.initializers["w"]).numpy().tolist() == [0, 2, 0, 3]


def test_maps_sequences_and_optionals():
    assert_lossless(
        model("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
        g (float[N,2] x, seq(float[2]) s, optional(string[1]) o) => (seq(map(int64, float)) y, int64 n, bool h) {
          y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (x)
          n = SequenceLength (s)
          h = OptionalHasElement (o)
        }""")
    )


@pytest.mark.parametrize("dtype", ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "INT4", "UINT4", "FLOAT4E2M1"])
def test_narrow_weights_inside_the_file_and_beside_it(dtype, tmp_path):
    kind = getattr(TensorProto, dtype)
    array = (np.arange(4099) % 4).astype(helper.tensor_dtype_to_np_dtype(kind))
    proto = model("g (float[4099] x) => (float[4099] y) { f = Cast <to = 1> (w) y = Add (x, f) }", opset=23)
    proto.graph.initializer.append(numpy_helper.from_array(array, "w"))
    assert_lossless(proto)
    file, _ = graph.save(graph.load(proto), tmp_path / "m.onnx", external=True)
    assert graph.load(file).graph.initializers["w"].const_value.numpy().tolist() == array.tolist()


def test_missing_repeated_and_shared_names():
    proto = model("""g (bool c, float[2] x) => (float[2] y) {
      y = If (c) <then_branch = a () => (float[2] t) { u = Neg (x) t = Relu (u) },
                  else_branch = b () => (float[2] t) { u = Abs (x) t = Tanh (u) }>
    }""")
    for node in proto.graph.node[0].attribute[0].g.node:
        node.name = "同名"
    assert_lossless(proto)
    loaded = graph.load(proto).graph
    for names in ([node.name for node in graph.all_nodes(loaded)], [value.name for value in graph.all_values(loaded)]):
        assert all(names)
        assert len(set(names)) == len(names)


def test_ir3_weights_stay_listed_as_inputs():
    proto = model("""<ir_version: 3, opset_import: ["" : 7]>
    g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul (x, w) }""")
    assert_lossless(proto)
    assert [value.name for value in graph.load(proto).graph.inputs] == ["x"]


def test_unsorted_nodes_are_sorted():
    proto = surgery.sample()
    proto.graph.node.reverse()
    onnx.checker.check_model(round_trip(proto))
    assert len(surgery.open(proto).proposals) == len(surgery.open(surgery.sample()).proposals)


FUNCTIONS = """<ir_version: 8, opset_import: ["" : 13, "own" : 1, "other" : 1]>
g (float[N,4] x) => (float[N,1] y) { h = own.Leak <slope = 0.3> (x) y = own.Mean (h) }
<domain: "own", opset_import: ["" : 13]>
Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
<domain: "own", opset_import: ["" : 13]>
Mean (a) => (b) { b = ReduceMean <axes = [1]> (a) }
"""


def test_local_functions():
    assert onnx.printer.to_text(round_trip(model(FUNCTIONS))) == onnx.printer.to_text(model(FUNCTIONS))
    assert str(graph.load(model(FUNCTIONS)).graph.outputs[0].shape) == "[N,1]"


def test_opset_conversion_keeps_functions_notes_and_results():
    proto = model(FUNCTIONS)
    proto.graph.input[0].doc_string = "pixels"
    helper.set_model_props(proto, {"key": "value"})
    converted = surgery.open(proto, opset=21).to_proto()
    assert same(proto, converted) is None
    assert [function.name for function in converted.functions] == ["Leak"]  # ReduceMean changes form at 18
    assert (converted.graph.input[0], converted.metadata_props) == (proto.graph.input[0], proto.metadata_props)
    assert converted.ir_version >= 10


@pytest.mark.parametrize(("opset", "words"), [(3, "from 7 to"), (99, "from 7 to"), ("13", "must be a number")])
def test_impossible_opset(opset, words):
    with pytest.raises(surgery.SurgeryError, match=words):
        surgery.open(surgery.sample(), opset=opset)


def test_random_ops_stop_at_opset_21():
    with pytest.raises(surgery.SurgeryError, match="Choose 21"):
        surgery.open(model("g (float[2] x) => (float[2] y) { y = RandomNormalLike (x) }"), opset=23)

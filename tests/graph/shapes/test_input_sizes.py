import onnx

from surgery import graph
from tests.graph.shapes.input_sizes import bind, content_at, dims_at

TEXT = """<ir_version: 9, opset_import: ["" : 17]>
g (float[batch, seq] src, float[batch, seq] tgt, float[?] other) => (float[?, ?] cut)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5}> {
    length = Shape<start = 1>(tgt)
    cut = Slice(src, zero, length, one)
    strided = Slice(src, zero, five, one, two)
    half = Div(length, two)
    found = NonZero(other)
}"""


def opened():
    model = graph.load(onnx.parser.parse_model(TEXT))
    return model.graph, {value.name: value for value in graph.all_values(model.graph)}


def test_facts_are_evaluated_at_the_sizes_of_a_feed():
    main, values = opened()
    for length, strided in ((1, 1), (3, 2), (9, 3)):
        given = bind(main.inputs, {"src": (2, length), "tgt": (2, length), "other": (4,)})
        assert dims_at(values["strided"], given) == (2, strided)
        assert content_at(values["half"], given).tolist() == [length // 2]
        assert dims_at(values["found"], given) == (1, None)


def test_a_name_with_two_sizes_settles_nothing():
    main, values = opened()
    given = bind(main.inputs, {"src": (2, 9), "tgt": (2, 4)})
    assert dims_at(values["cut"], given) == (2, None)
    assert content_at(values["half"], given) is None

"""The layout: nothing lost, nothing overlapping, and little redone after an edit."""

import itertools
from collections import Counter
from xml.etree import ElementTree

import pytest

import surgery
from surgery import targets
from surgery.editor import store_of
from surgery.graph import load
from surgery.ui.context import Context
from surgery.ui.drawing import engine, text
from surgery.ui.drawing.items import ItemMaker
from surgery.ui.drawing.picture import picture
from surgery.ui.drawing.scene import TiledDrawing
from surgery.ui.viewer import Viewer
from tests import corpus
from tests.ui import models


def viewer_of(source):
    model = load(source)
    return Viewer(model, model)


def nodes_of(placed):
    return [node for p in placed for node in p.tile.data["nodes"]]


def check_drawing(model, placed):
    """Every connection of the graph can be followed on the page, and no two boxes overlap."""
    edges = [edge for p in placed for edge in p.tile.data["edges"]]
    drawn = Counter((edge["tensor"], edge["to"]) for edge in edges if edge["to"])
    boxes = {node["id"] for node in nodes_of(placed)}
    made = {port[1] for node in nodes_of(placed) for port in node.get("outs", ())}
    assert boxes >= {node.name for node in model.graph if node.op_type != "Constant"}
    wanted = {(v.name, node.name) for node in model.graph for v in node.inputs if v is not None and v.name in made}
    assert wanted <= set(drawn)
    assert set(drawn.values()) == {1}

    stubs = [stub for p in placed for stub in p.tile.data["stubs"]]
    leads = {(stub["tensor"], stub["owner"], end) for stub in stubs for end in stub["ends"]}
    assert leads == {(tensor, end, owner) for tensor, owner, end in leads}
    for above, below in itertools.pairwise(placed):
        assert set(above.tile.data["bottom"]) == set(below.tile.data["top"])
        assert below.y >= above.y + above.tile.data["h"]
    for p in placed:
        data = p.tile.data
        assert all(edge["points"][1] <= edge["points"][-1] for edge in data["edges"])
        for a, b in itertools.combinations(data["nodes"] + data["stubs"], 2):
            assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in ("xw", "yh"))


@pytest.mark.parametrize(("seed", "reach"), [(0, 3), (1, 8), (2, 200)])
def test_no_edge_of_a_random_graph_is_lost(seed, reach):
    viewer = viewer_of(models.tangle(seed, 250, reach))
    placed = viewer.draw()
    assert len(placed) > 1
    check_drawing(viewer.model, placed)


@pytest.mark.real
@pytest.mark.parametrize("name", ["ppocr_v3_det", "minilm", "silero_vad"])
def test_no_edge_of_a_real_model_is_lost(name):
    viewer = viewer_of(corpus.path(name))
    check_drawing(viewer.model, viewer.draw())


@pytest.mark.real
def test_an_approval_redraws_only_the_sections_that_it_touches():
    editor = surgery.open(corpus.path("minilm"))
    context = Context(editor, None)
    before = {p.tile.key for p in context.draw()}
    editor.approve(next(proposal for proposal in editor.proposals if proposal.rule == "gelu"))
    placed = context.draw()
    assert len(before) >= 5
    assert 1 <= len({p.tile.key for p in placed} - before) <= 2
    check_drawing(store_of(editor).model, placed)


@pytest.mark.real
def test_a_first_drawing_is_the_top_of_the_whole_one():
    editor = surgery.open(corpus.path("minilm"))
    context = Context(editor, None)
    context.first_proposal = store_of(editor).first_proposal()
    top = context.draw()
    assert context.first_proposal.id == editor.proposals[0].id
    assert {node["id"] for node in nodes_of(top)} >= set(context.first_proposal.nodes)
    context.first_proposal = None
    whole = context.draw()
    assert len(top) < len(whole)
    assert top == whole[: len(top)]


@pytest.mark.real
@pytest.mark.parametrize(("name", "pick"), [("ppocr_v3_rec", 0), ("minilm", -1)])
def test_the_kept_drawing_and_obstacles_equal_fresh_ones_after_every_approval(name, pick):
    editor = surgery.open(corpus.path(name), target="ncnn")
    context = Context(editor, None)
    while len(editor.steps) < 30:
        context.draw()
        editor.approve([proposal for proposal in editor.proposals if proposal.exact][pick])
        check_drawing(store_of(editor).model, context.draw())
        fresh = ItemMaker(store_of(editor).model.opset_imports, store_of(editor).model.functions).items(
            store_of(editor).model.graph
        )
        assert list(map(vars, context.viewer.items.values())) == list(map(vars, fresh))
        assert editor.obstacles == targets.load("ncnn").obstacles(store_of(editor).model)


def test_a_node_shows_weight_shapes_small_constants_and_telling_attributes():
    nodes = {node["id"]: node for node in nodes_of(viewer_of(surgery.sample()).draw())}
    assert dict(nodes["stem/Conv"]["rows"])["W"] == "⟨16×3×3×3⟩"  # noqa: RUF001
    assert "kernel_shape" not in dict(nodes["stem/Conv"]["rows"])
    assert dict(nodes["stem/Clip"]["rows"]) == {"min": "0", "max": "6"}
    assert dict(nodes["mixer/Transpose"]["rows"]) == {"perm": "0, 2, 1"}


def test_graphviz_is_killed_when_it_takes_too_long_and_the_graph_is_still_drawn(monkeypatch):
    process = engine.LayoutProcess()
    monkeypatch.setattr(engine, "PROCESS", process)
    monkeypatch.setattr(engine, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr("surgery.ui.drawing.scene.lay_out", engine.lay_out.__wrapped__)
    first = process.start()
    viewer = viewer_of(models.tangle(3, 120, 6))
    check_drawing(viewer.model, viewer.draw())
    assert first.poll() is not None

    monkeypatch.setattr(engine, "PATIENCE_SECONDS", 60)
    assert process.run("digraph { a -> b }").startswith("graph ")
    process.stop()


def test_no_text_of_a_model_reaches_graphviz_and_the_picture_keeps_it_as_text(monkeypatch):
    sent, run = [], engine.PROCESS.run
    monkeypatch.setattr(engine.PROCESS, "run", lambda dot: sent.append(dot) or run(dot))
    monkeypatch.setattr("surgery.ui.drawing.scene.lay_out", engine.lay_out.__wrapped__)
    placed = viewer_of(models.hostile()).draw()
    assert sent
    assert not any(name in dot for dot in sent for name in [*models.HOSTILE, "MatMul"])
    svg = ElementTree.fromstring(picture(placed, {models.HOSTILE[0]}, models.HOSTILE))
    assert {element.tag.rpartition("}")[2] for element in svg.iter()} == {"svg", "g", "rect", "path", "text"}
    assert {"卷积层/权重", "back\\slash\\"} <= {element.text for element in svg.iter()}


def test_an_empty_graph_draws_nothing():
    assert TiledDrawing().draw([]) == []
    assert ElementTree.fromstring(picture([], (), ["empty"])).tag.endswith("svg")


@pytest.mark.parametrize("scoped", [True, False])
def test_layers_collapse_by_their_names_or_by_their_repetition(scoped):
    viewer = viewer_of(models.layers(7, scoped=scoped))
    viewer.fold(True)
    groups = [node for node in nodes_of(viewer.draw()) if node["kind"] == "group"]
    assert [group["title"] for group in groups] == [f"layer.{n}" if scoped else f"Block {n + 1}" for n in range(7)]
    assert {tuple(name[-3:] for name in group["members"]) for group in groups} == {("max", "anh", "Max", "Add")}

    viewer.reveal(groups[3]["members"][1])
    assert set(groups[3]["members"]) <= {node["id"] for node in nodes_of(viewer.draw())}


@pytest.mark.real
def test_vit_reads_as_twelve_blocks_also_after_its_rewrites():
    editor = surgery.open(corpus.path("vit_dynamo"))
    editor.approve_all("linear")
    viewer = Viewer(store_of(editor).model, store_of(editor).original)
    viewer.fold(True)
    nodes = nodes_of(viewer.draw())
    assert [node["title"] for node in nodes if "layers" in node["title"]] == [f"layers.{n}" for n in range(12)]
    assert len(nodes) < 24


def differences(old, new):
    viewer = Viewer(load(new), load(old))
    viewer.shows_diff = True
    return [(n["status"], n["title"], *n.get("differences", ())) for n in nodes_of(viewer.draw()) if "status" in n]


def test_the_diff_of_a_model_with_itself_is_empty():
    assert differences(surgery.sample(), surgery.sample()) == []


@pytest.mark.parametrize("scrambled", [False, True])
def test_the_diff_finds_an_attribute_a_weight_and_an_op_whatever_the_names(scrambled):
    new = surgery.sample()
    nodes = {node.name: node for node in new.graph.node}
    nodes["block2/Sigmoid"].op_type = "Tanh"
    nodes["mixer/Transpose"].attribute[0].ints[:] = [0, 1, 2]
    weight = next(tensor for tensor in new.graph.initializer if tensor.name == "head/bias")
    weight.raw_data = bytes(len(weight.raw_data))
    if scrambled:
        inner = {name: f"t{n}" for n, name in enumerate(node.output[0] for node in new.graph.node[:-1])}
        for number, node in enumerate(new.graph.node):
            node.name = f"n{number}"
            node.input[:], node.output[:] = (
                [inner.get(name, name) for name in side] for side in (node.input, node.output)
            )
    assert sorted(differences(surgery.sample(), new)) == [
        ("added", "Tanh"),
        ("changed", "Gemm", "input 2 has other values"),
        ("changed", "Transpose", "perm: 0, 2, 1 → 0, 1, 2"),
        ("removed", "Sigmoid"),
    ]


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ("[0.5844, 0.5123, -0.8718, 0.4126]", "[0.5844, 0.5123, …]"),
        ("100, 200, 300, 400, 500, 600", "100, 200, 300, 400, 500, …"),
        ("[0.5844, 0.5123, -0.8718]", "[0.5844, 0.5123, -0.8718]"),
        ("a_name_that_is_far_too_long_to_show", "a_name_that_…_long_to_show"),
    ],
)
def test_a_long_row_never_cuts_a_number(values, shown):
    assert text.clip_values(values, 26) == shown

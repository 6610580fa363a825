"""`quantize` keeps its budget on feeds that it did not choose on, says why, and can be reviewed and replayed."""

import json
import threading
from dataclasses import replace

import numpy as np
import onnx
import pytest

import surgery
from surgery.cli import main
from surgery.edits.precision.quantize import bench, search
from surgery.edits.precision.quantize.ladder import Option, rungs
from surgery.edits.precision.quantize.precisions import Precision
from surgery.run.timing.latency import Ratio
from tests.running import as_bytes, noise, run
from tests.text_models import model

BUDGET = 0.05
FEEDS = [{"x": noise(16, 64, seed=seed)} for seed in range(8)]


def fragile(seed=None):
    """Three layers. The second reads one huge channel, which it ignores, and which takes up all of int8's range."""
    text = """net (float[16,64] x, float[64,64] a, float[64,64] b, float[64,64] c, float[64] spike) => (float[16,64] y)
        { [first] h = MatMul(x, a)  s = Add(h, spike)  [second] t = MatMul(s, b)  [third] y = MatMul(t, c) }"""
    editor = surgery.open(model(text, weights="a b c spike"))
    editor.set_weight("spike", np.eye(64)[0] * 3000)
    editor.set_weight("b", (editor.weight("b") if seed is None else noise(64, 64, seed=seed)) * (1 - np.eye(64)[:, :1]))
    return editor.to_proto()


def error(editor, feed, original=None):
    want, got = run(original or fragile(), **feed)["y"], run(editor, **feed)["y"]
    return np.abs(want - got).max() / np.abs(want).max()


def precisions(step):
    return {layer.name: layer.precision for layer in step.layers}


def opened(inputs=FEEDS, original=None):
    return surgery.open(original or fragile(), inputs=inputs)


@pytest.fixture(scope="module")
def recipe():
    (editor := opened()).quantize("int8", BUDGET)
    return json.loads(json.dumps(editor.recipe(), allow_nan=False))


@pytest.fixture
def editor(recipe):
    (editor := opened()).replay(recipe)
    return editor


def test_only_the_fragile_layer_stays_wide_and_says_why(editor):
    step = editor.steps[-1]
    first, second, third = step.layers
    assert first.precision == third.precision == "int8" != second.precision
    assert second.harm > 0.99 and "of the harm" in second.reason and not first.reason
    assert not step.exact and step.size < 0.75
    assert {name for layer in step.layers for name in layer.nodes} <= {node.name for node in editor.nodes()}
    assert sum(point.chosen for point in step.points) == 1 and max(p.loss.mean for p in step.points) > BUDGET


def test_the_loss_is_that_of_the_held_out_feeds(editor):
    step = editor.steps[-1]
    assert (step.judged_on, step.loss.count) == ("held-out", 4)
    assert step.loss.mean == pytest.approx(np.mean([error(editor, feed) for feed in FEEDS[1::2]]), rel=0.02)
    assert step.loss.low < step.loss.mean < min(step.loss.high, BUDGET) and step.loss.standard_error > 0


def test_held_out_feeds_are_not_calibrated_on_and_overrule_a_choice():
    louder = [{"x": feed["x"] * (1 + 9 * (index % 2))} for index, feed in enumerate(FEEDS)]
    with pytest.raises(surgery.SurgeryError, match=r"keep the budget of 0\.05\. The best has a loss of 0\.[5-9]"):
        opened(louder).quantize("int8", BUDGET)


def test_a_budget_that_cannot_be_met_changes_nothing_and_names_the_best():
    editor = opened()
    with pytest.raises(surgery.SurgeryError, match=r"The best has a loss of 0\.0.* with 1 of 3 layers quantised"):
        editor.quantize("int8-weights", 1e-5)
    assert not editor.steps


def test_without_data_it_says_so_and_offers_no_static_int8():
    editor = opened(None)
    with pytest.raises(surgery.SurgeryError, match="calibrated on real data"):
        editor.quantize("int8")
    step = editor.quantize(budget=BUDGET)
    assert "int8" not in {each for point in step.points for each in point.precisions.values()}
    assert "generated feeds" in step.detail and "generated inputs" in step.cautions[0]
    assert "generated feeds" in editor.evidence(step).reason


@pytest.mark.parametrize(("pace", "wanted"), [(0.5, "int8-dynamic"), (1.5, "int8-weights")])
def test_auto_goes_by_measured_time(monkeypatch, pace, wanted):
    real = bench.Bench.measure

    def measure(self, plan, *arguments):
        found = real(self, plan, *arguments)
        time = pace if "int8-dynamic" in plan else 1
        return replace(found, ratio=Ratio(time, time, time, 9))

    monkeypatch.setattr(bench.Bench, "measure", measure)
    assert precisions(opened().quantize(budget=BUDGET))["third"] == wanted
    asked = opened().quantize("int8-dynamic", None)
    assert any("slower than the float model" in text for text in asked.cautions) == (pace > 1)


def test_a_large_model_is_ranked_in_groups(monkeypatch):
    monkeypatch.setattr(search, "_RANKING_WORK", 0)
    monkeypatch.setattr(search, "_LEAST_TRIALS", 2)
    monkeypatch.setattr(search, "_kind", lambda layer: "all alike")
    first, second, third = opened().quantize("int8", BUDGET).layers
    assert first.harm < 0.01 and second.harm == third.harm > 0.49


def test_a_picked_point_and_an_overruled_layer_are_measured_and_undone(editor):
    before, step = as_bytes(editor), editor.steps[-1]
    worst = max(step.points, key=lambda point: point.loss.mean)
    picked = editor.requantize(worst.number)
    assert precisions(picked) == worst.precisions and picked.loss.mean > BUDGET
    assert editor.steps == [picked] and [point.chosen for point in picked.points].index(True) == worst.number - 1
    editor.undo()
    assert as_bytes(editor) == before
    forced = editor.requantize(layers={"second": "int8"})
    assert forced.loss.mean == pytest.approx(np.mean([error(editor, feed) for feed in FEEDS[1::2]]), rel=0.02)
    assert "OVER the budget" in forced.detail and "set by hand" in forced.layers[1].reason
    assert editor.evidence(forced).verdict == "measured"


def test_a_recipe_gives_the_same_file_without_data(editor, recipe):
    (other := opened(None)).replay(recipe)
    assert recipe["version"] == 2 and as_bytes(other) == as_bytes(editor)
    script = editor.to_python().splitlines()[-2]
    exec(script, {"editor": (scripted := opened())})
    assert as_bytes(scripted) == as_bytes(editor)


def test_a_recipe_calibrates_a_retrained_model_again(editor, recipe):
    retrained = fragile(seed=5)
    (step,) = (other := opened(original=retrained)).replay(recipe).steps
    assert precisions(step) == precisions(editor.steps[-1])
    assert error(other, FEEDS[1], retrained) < BUDGET and step.loss != editor.steps[-1].loss
    with pytest.raises(surgery.SurgeryError, match="calibrated on real data"):
        opened(None, retrained).replay(recipe)


def test_parity_measures_the_loss_again_and_fails_over_the_budget(editor, tmp_path):
    report = editor.export(tmp_path / "m.onnx")
    assert report.written and report.verdict == "pass" and not report.exact
    assert "loss by error" in report.to_html() and "4 held-out feeds" in report.to_json()
    editor.inputs = [{"x": feed["x"] * 10} for feed in FEEDS]
    report = editor.export(tmp_path / "loud.onnx")
    assert not report.written and "over its budget of" in str(report)


def test_a_function_is_the_metric_and_a_recipe_says_that_it_lacks_it():
    def wrong_class(want, got):
        return np.mean(want["y"].argmax(-1) != got["y"].argmax(-1))

    step = (editor := opened()).quantize("int8", 0.2, wrong_class, keep="third")
    assert precisions(step)["second"] != "int8" and "`keep`" in step.layers[2].reason
    assert "loss by wrong_class" in editor.evidence(step).reason
    (replayed,) = (other := opened()).replay(editor.recipe()).steps
    assert "not measured again" in other.evidence(replayed).reason
    with pytest.raises(surgery.SurgeryError, match="Pass it as metric="):
        other.requantize(1)
    assert other.requantize(layers={"third": "int8"}, metric=wrong_class).points


def test_a_cancelled_search_changes_nothing_and_one_out_of_time_says_so():
    editor, cancel = opened(), threading.Event()
    with pytest.raises(surgery.SurgeryError, match="Cancelled"):
        editor.quantize(
            "int8", BUDGET, cancel=cancel, progress=lambda done, total, text: "Rank" in text and cancel.set()
        )
    with pytest.raises(surgery.SurgeryError, match="within the time limit"):
        editor.quantize("int8", BUDGET, time_limit=1e-9)
    assert not editor.steps
    assert "stopped at its time limit" in editor.quantize(budget=BUDGET, time_limit=1e-9).cautions[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.quantize(), "quantised already"),
        (lambda e: e.quantize("int4"), "The choices are: auto"),
        (lambda e: e.quantize(budget=-1), "a loss above 0"),
        (lambda e: e.quantize(metric="cosin"), "Did you mean cosine"),
        (lambda e: e.quantize(time_limit="soon"), "number of seconds"),
        (lambda e: e.requantize(99), "numbered from 1 to"),
        (lambda e: e.requantize(layers={"secnd": "int8"}), "Did you mean 'second'"),
        (lambda e: e.requantize(layers={"second": "int7"}), "no precision 'int7'"),
        (lambda e: e.requantize(layers=dict.fromkeys(["first", "second", "third"], "float32")), "every layer"),
        (lambda e: opened().quantize(metric=lambda want, got: 1.0), "It must be a loss"),
        (lambda e: opened().quantize(metric=lambda want, got: got["z"]), "raised KeyError"),
        (lambda e: surgery.open(fragile()).requantize(1), "not quantised"),
        (lambda e: surgery.open(fragile()).quantize(keep="forth"), "no node 'forth'"),
        (
            lambda e: surgery.open(model("n (float[2] x) => (float[2] y) { y = Relu(x) }")).quantize(),
            "no float32 weight",
        ),
    ],
)
def test_bad_calls(editor, call, message):
    before = as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match=message):
        call(editor)
    assert as_bytes(editor) == before


def test_it_is_a_step_of_its_own():
    editor = opened()
    with pytest.raises(surgery.SurgeryError, match="quantize"), editor.together():
        editor.quantize()
    assert not editor.steps


def test_it_draws_itself_with_names_as_text(recipe):
    original = fragile()
    original.graph.node[2].name = "<script>second"
    (step,) = opened(original=original).replay(recipe).steps
    page = step._repr_html_()
    assert page.count("<svg") == 2 and "&lt;script&gt;second" in page and "<script>" not in page
    assert json.loads(json.dumps(step.to_dict(), allow_nan=False))["layers"][1]["name"] == "<script>second"


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(fragile(), "m.onnx")
    with pytest.raises(SystemExit) as stop:
        main(["quantize", "m.onnx", "-o", "q.onnx", "--scheme", "int8-weights", "--metric", "cosine", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (stop.value.code, found["metric"], found["judged_on"], found["written"]) == (0, "cosine", "generated", True)
    assert (tmp_path / "q.onnx").stat().st_size < 0.35 * (tmp_path / "m.onnx").stat().st_size


def test_the_ladder_first_widens_what_harms_most_for_its_cost():
    def layer(cost, harm):
        return [Option(Precision.STATIC, 0, harm), Option(Precision.FLOAT, cost, 0)]

    found = rungs([layer(1, 5), layer(0.1, 1), layer(1, 2)])
    assert [rung.harm for rung in found] == [8, 7, 2]


@pytest.mark.parametrize("rare", [False, True])
def test_a_loss_that_rests_on_one_feed_is_called_uncertain(rare):
    (odd,) = opened().run(FEEDS[1]).values()

    def metric(want, got):
        (wanted,), (have,) = want.values(), got.values()
        return float(np.abs(wanted - have).mean()) * (100 if rare and np.allclose(wanted, odd, atol=1e-4) else 1)

    step = opened().quantize("int8-weights", None, metric)
    assert any("comes from one feed" in text for text in step.cautions) == rare


@pytest.mark.parametrize(("pace", "wanted"), [(0.7, "int8-blocks"), (1.4, "int8-weights")])
def test_blocks_stand_in_for_harmful_layers_only_where_they_are_faster_than_float(monkeypatch, pace, wanted):
    real = bench.Bench.measure

    def measure(self, plan, *arguments):
        time = 0.5 if "int8-dynamic" in plan else pace if "int8-blocks" in plan else 1
        fails = set(plan) <= {"int8-dynamic"} or "int4-blocks" in plan
        losses = [1.5 * BUDGET if fails else BUDGET / 10] * 4
        return replace(real(self, plan, *arguments), losses=losses, ratio=Ratio(time, time, time, 9))

    monkeypatch.setattr(bench.Bench, "measure", measure)
    monkeypatch.setattr(search.Search, "_harms", lambda self, each, effort: [float(each == "int8-dynamic")] * 3)
    step = surgery.open(fragile(), inputs=FEEDS, target="onnxruntime").quantize(budget=BUDGET)
    mixes = [set(point.precisions.values()) for point in step.points]
    assert {"int8-dynamic", wanted} in mixes
    assert any({"int8-dynamic", "int8-blocks"} <= mix for mix in mixes) == (pace < 1)

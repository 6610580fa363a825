"""Measuring and tuning. No test depends on a time: the statistics and the search get times that are made up."""

import json
import random
import threading

import onnx
import pytest
from click.testing import CliRunner

import surgery
from surgery import SurgeryError, op, rule, var
from surgery.deploy import tuning
from surgery.editor import store_of
from surgery.run.timing.latency import Latency, Timing
from tests.targets.models import detector, encoder
from tests.text_models import model, ops


def noisy(factor, seed, count=40, noise=0.05):
    rng = random.Random(seed)
    return Timing("", tuple(10 * factor * rng.lognormvariate(0, noise) for _ in range(count)))


@pytest.mark.parametrize(
    ("after", "finding"),
    [
        (noisy(0.8, 1), "faster"),
        (noisy(1.2, 1), "slower"),
        (Timing("", (7, 14) * 20), "within the noise"),
    ],
)
def test_a_ratio_is_called_only_outside_the_noise(after, finding):
    assert after.over(noisy(1, 0)).finding == finding


def test_small_or_few_differences_are_not_called():
    assert noisy(1.01, 0).over(noisy(1, 0)).finding == "within the noise"
    assert noisy(2, 1, 5).over(noisy(1, 0, 5)).finding == "too few runs to tell"


@pytest.mark.parametrize("count", [6, 9, 40])
def test_the_interval_holds_the_true_ratio_19_times_in_20(count):
    ratios = [noisy(1.1, 2 * seed, count).over(noisy(1, 2 * seed + 1, count)) for seed in range(600)]
    assert 0.94 <= sum(ratio.low <= 1.1 <= ratio.high for ratio in ratios) / len(ratios) < 0.995


def test_bench_states_its_method_and_gives_ratios(tmp_path):
    onnx.save(detector(), path := tmp_path / "a&.onnx")
    shapes = {"x": [[1, 3, 4, 4], [1, 3, 8, 12], [2, 3, 16, 20]]}
    found = surgery.bench(path, detector(), shapes=shapes, threads=2, seconds=0.05)
    data = json.loads(found.to_json())
    assert (data["threads"], data["clock"], data["inputs"]) == (2, "wall-clock", {"x": "float32[1, 3, 8, 12]"})
    first, second = data["models"]
    assert 0 < first["min_ms"] <= min(first["median_ms"], first["average_ms"]) <= first["max_ms"]
    assert first["ratio"] is None and second["interval"][0] <= second["ratio"] <= second["interval"][1]
    assert "a&.onnx" in str(found) and "2 threads" in str(found) and "a&amp;.onnx" in found._repr_html_()


def test_bench_raises_parity_s_small_sizes_to_usual_ones():
    assert surgery.bench(encoder(), seconds=0.01).inputs == {"x": "float32[1, 128, 8]"}


@pytest.mark.parametrize(
    ("models", "options", "words"),
    [
        ([], {}, "at least one"),
        ([detector(), encoder()], {}, "model 2 does not run"),
        ([detector()], {"threads": 0}, "threads must"),
        ([detector()], {"seconds": -1}, "seconds must"),
        ([detector()], {"target": "tensorrt"}, "cannot run TensorRT"),
    ],
)
def test_bench_refuses_with_the_cause(models, options, words):
    with pytest.raises(SurgeryError, match=words):
        surgery.bench(*models, **options)


@pytest.mark.parametrize("optimize", [True, False])
def test_node_times_are_those_of_our_own_nodes(optimize):
    editor = surgery.open(detector(), shapes={"x": [1, 3, 64, 64]})
    editor.approve_all()
    times = editor.time_nodes(optimize=optimize)
    assert times.milliseconds.keys() <= {node.name for node in store_of(editor).model.graph}
    assert {"Conv", "Resize"} <= set(times.ops.values()) and (optimize or "HardSwish" in times.ops.values())
    assert times.slowest(1)[0][1] == max(times.milliseconds.values()) > 0


@pytest.fixture
def costs(monkeypatch):
    """Make each choice take 100 ms, plus these for each rule that it uses."""
    table = {}

    def time(self, choices, seconds):
        times = {name: 100 + sum(table[rule] for rule in choice.used(table)) for name, choice in choices.items()}
        return Latency(tuple(Timing(name, (ms,) * 8) for name, ms in times.items()), "a table", 1, "made-up", {})

    monkeypatch.setattr(tuning._Tuner, "time", time)
    return table


def test_tuning_leaves_out_what_is_slower_and_tries_a_block_s_next_form(costs):
    costs.update({"ort-attention": 20, "ort-multi-head-attention": -10, "ort-skip-layer-norm": 5})
    editor = surgery.open(encoder(), target="onnxruntime")
    editor.approve_all()
    found = editor.tune(1e4)
    assert found.left_out.keys() == {"ort-attention", "ort-skip-layer-norm"} and found.ratio == pytest.approx(0.9)
    assert "Left out ort-skip-layer-norm: without it, the time is 0.960" in str(found)
    assert {"MultiHeadAttention", "BiasGelu", "LayerNorm"} <= set(ops(editor.to_proto()))
    assert (found.verdict, editor.approve_all()) == ("pass", [])
    costs["ort-skip-layer-norm"] = -5
    assert "ort-skip-layer-norm" in editor.tune(1e4, rules=["ort-skip-layer-norm"]).kept


def test_tuning_keeps_the_users_edits_and_rejections(costs):
    editor = surgery.open(encoder())
    editor.rename("y", "result")
    editor.reject(unwanted := next(each for each in editor.proposals if each.rule == "gelu"))
    assert "layer-norm" in editor.tune(1e4).kept
    assert [each.id for each in editor.rejected] == [unwanted.id]
    assert editor.to_proto().graph.output[0].name == "result"


def test_without_time_for_trials_a_slower_result_still_gives_way(costs):
    costs["hard-swish"] = 10
    editor = surgery.open(detector())
    found = editor.tune(1e-3)
    assert (found.kept, editor.steps, found.ratio) == ([], [], 1) and "1.100" in found.left_out["hard-swish"]


@rule(op.Erf(var("x")))
def fast_but_wrong(match, build, x):
    return build.op.Tanh(x)


def test_the_fastest_choice_is_not_kept_if_it_fails_parity(costs):
    costs["fast-but-wrong"] = -50
    editor = surgery.open(model("g (float[N] x) => (float[N] y) { y = Erf (x) }"), rules=fast_but_wrong)
    assert "parity fails" in editor.tune(1e4).left_out["fast-but-wrong"]
    assert ops(editor.to_proto()) == ["Erf"]


def test_cancelled_tuning_changes_nothing():
    editor, cancel = surgery.open(detector()), threading.Event()
    with pytest.raises(SurgeryError, match="Cancelled"):
        editor.tune(5, cancel=cancel, progress=lambda done, total, text: text.startswith("Timing") and cancel.set())
    assert (editor.steps, editor.rejected) == ([], [])


def test_the_command_line_tunes_for_real(tmp_path):
    from surgery.cli.commands import surgery as command

    onnx.save(detector(), source := tmp_path / "a.onnx")
    arguments = ["fuse", str(source), "-o", str(tmp_path / "b.onnx"), "--target", "onnxruntime", "--tune"]
    result = CliRunner().invoke(command, [*arguments, "--tune-budget", "1"])
    assert "Kept:" in result.output and "no rewrites" in result.output
    assert (tmp_path / "b.onnx").exists()

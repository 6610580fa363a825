"""What is timed, and who is charged for it. Where a ratio is asserted, the clock is made up."""

import itertools
import json
import math
from dataclasses import dataclass

import pytest

import surgery
from surgery.run.timing import in_worker
from surgery.run.timing.latency import Timing
from surgery.run.timing.loaded_models import LoadedModels
from tests.decoders import decoder
from tests.text_models import model


class Machine:
    """A clock and a runner. A run's time also depends on its turn, on the run before it and on its session's turn."""

    def __init__(self, monkeypatch):
        self.now, self.runs, self.sessions, self.last = 0.0, itertools.count(), itertools.count(), None
        monkeypatch.setattr(in_worker.time, "process_time", lambda: self.now)
        monkeypatch.setattr(in_worker.time, "perf_counter", lambda: self.now)

    def call(self, function, *arguments):
        return function(*arguments)


@dataclass
class Model:
    machine: Machine
    seconds: float
    title, threads = "a made-up runtime", 1

    def open(self):
        machine, luck = self.machine, 1.06 if next(self.machine.sessions) % 2 else 1

        def run(feed):
            cold = 1.3 if machine.last is not run else 1
            machine.now += self.seconds * luck * cold * (1.08 if next(machine.runs) % 2 else 1)
            machine.last = run

        return run


@pytest.mark.parametrize("seconds", [1e-4, 1e-1])
@pytest.mark.parametrize(("factor", "finding"), [(1, "within the noise"), (0.5, "faster")])
def test_a_model_is_never_faster_than_itself(monkeypatch, seconds, factor, finding):
    with LoadedModels(machine := Machine(monkeypatch)) as stage:
        slots = {"a": stage.load(Model(machine, seconds)), "b": stage.load(Model(machine, seconds * factor))}
        (ratio,) = stage.time(slots, {}, 60, 6).ratios
    assert ratio.finding == finding
    assert ratio.low <= factor <= ratio.high


def test_a_difference_has_to_show_in_every_session():
    before, after = (10.0,) * 40, (9.0,) * 30 + (10.5,) * 10
    assert Timing("", after).over(Timing("", before)).finding == "faster"
    assert Timing("", after, (10,) * 4).over(Timing("", before, (10,) * 4)).finding == "within the noise"


@pytest.mark.parametrize("merged", [False, True])
def test_a_decoder_is_timed_by_its_first_token_and_the_next(merged):
    found = surgery.bench(proto := decoder(layers=1, merged=merged), proto, seconds=0.01)
    assert (found.inputs["input_ids"], found.inputs["attention_mask"]) == ("int64[1, 1]", "int64[1, 129]")
    assert found.tokens.first.inputs["input_ids"] == found.tokens.first.inputs["attention_mask"] == "int64[1, 128]"
    data = json.loads(found.to_json())
    for entry, first in zip(data["models"], data["tokens"]["first"], strict=True):
        assert entry["tokens_per_second"] == pytest.approx(1e3 / entry["median_ms"])
        assert entry["first_token_ms"] == first["median_ms"]
    assert "Tokens/s" in str(found) and "for a prompt of 128" in found._repr_html_()


def test_token_times_go_by_the_users_prompt():
    tokens = surgery.bench(decoder(layers=1), shapes={"input_ids": [2, 20]}, seconds=0.01).tokens
    assert (tokens.prompt_length, tokens.cache_length, tokens.batch) == (20, 20, 2)
    assert tokens.per_second == [pytest.approx(2e3 / tokens.next.timings[0].median)]


def test_tuning_and_the_report_give_token_times(tmp_path):
    editor = surgery.open(decoder(layers=1))
    assert len(editor.tune(1e-2, rules=["rms-norm"]).latency.tokens.per_second) == 2
    latency = next(each for each in editor.parity().sections if each.title == "Latency")
    assert latency.columns[-2:] == ["First token ms", "Tokens/s"] and latency.text.startswith("The first token")


def test_large_models_are_timed_one_after_the_other_and_get_no_ratio(monkeypatch):
    held, load = [], LoadedModels.load
    monkeypatch.setattr("surgery.deploy.target_checks._SIDE_BY_SIDE", 0)
    monkeypatch.setattr(LoadedModels, "load", lambda self, model: held.append(len(self._models)) or load(self, model))
    report = surgery.open(decoder(layers=1), target="onnxruntime").parity()
    models = next(each for each in report.sections if each.title == "Latency").data["models"]
    assert (report.verdict, held) == ("pass", [0, 0])
    assert [(each["name"], each["ratio"]) for each in models] == [("before", None), ("after", None)]
    assert all(each["tokens_per_second"] > 0 for each in models)


@pytest.mark.parametrize("optimize", [True, False])
def test_the_runtimes_own_casts_are_charged_to_no_node(optimize):
    text = """g (float16[1,4,64,64] x, float16[4,4,3,3] w, float16[4] s) => (float16[1,4,62,62] y) {
      [conv] a = Conv(x, w)  [erf] b = Erf(a)  [sin] c = Sin(b)  [norm] y = BatchNormalization(c, s, s, s, s) }"""
    times = surgery.open(model(text, weights="w s+")).time_nodes(optimize=optimize)
    assert times.milliseconds.keys() == {"conv", "erf", "sin", "norm"}
    assert times.by_op["Cast (added by the runtime)"] == times.added["Cast"] > 0
    assert math.isclose(times.total, sum(times.milliseconds.values()) + sum(times.added.values()))
    assert "adds nodes of its own ('Cast'" in times.note


def test_an_if_has_the_time_of_its_branch_which_the_totals_count_once():
    text = """g (float[64,64] x, bool c) => (float[64,64] y) { ["/net/layers.0/Erf"] a = Erf(x)
      ["/net/layers.1/If"] y = If(c) <
        then_branch = t () => (float[64,64] p) {
          ["/net/layers.1/a/MatMul"] m = MatMul(a, a)  ["/net/layers.1/b/Erf"] p = Erf(m) },
        else_branch = e () => (float[64,64] q) { q = Neg(a) }> }"""
    times = surgery.open(model(text)).time_nodes()
    first, branch, product, last = (
        times.milliseconds[f"/net/layers.{n}"] for n in ("0/Erf", "1/If", "1/a/MatMul", "1/b/Erf")
    )
    assert branch == pytest.approx(product + last)
    assert times.by_op == pytest.approx({"Erf": first + last, "MatMul": product})
    assert times.by_layer == pytest.approx({"net/layers.0": first, "net/layers.1": branch})
    assert times.total == pytest.approx(first + branch) and "net/layers.1" in str(times)

"""A check does no more work than it must: lengths stay affordable, and nothing is computed or written twice."""

import numpy as np
import pytest

from surgery import graph
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.inputs import work
from surgery.run.reading import read
from surgery.run.runner import Runner
from tests.running import noise
from tests.text_models import model

SPEECH = """g (float[1,N] text, float[1] speed, float[1,1024] lift, float[1024,1024] w) => (float[T,1024] y)
  <float zero = {0}, float one = {1}, float frames = {20000}, int64[1] last = {1}> {
  gate = Sigmoid(text) mean = ReduceMean<keepdims=0>(gate) plain = Mul(mean, frames)
  scaled = OP(plain, speed) length = Squeeze(scaled) time = Range(zero, length, one)
  column = Unsqueeze(time, last) h = MatMul(column, lift) y = MatMul(h, w) }"""
CHAIN = "g (float[N,1024] x, float[1024,1024] w) => (float[N,1024] y) { a = MatMul(x, w) b = Relu(a) y = Neg(b) }"


@pytest.mark.parametrize("op", ["Div", "Mul"])
def test_a_setting_that_sets_the_length_is_scaled_until_the_work_is_affordable(op, monkeypatch):
    monkeypatch.setattr(work, "BUDGET", 500 * 2**20)
    program = read(graph.load(model(SPEECH.replace("OP", op), weights="lift w")))
    with Runner() as runner:
        first, again = (Baseline(program, [], {}, 3).trials(runner).runs for _ in range(2))
    assert all(50 < len(trial.outputs["y"]) <= 500 for trial in first)
    speeds = [trial.feed["speed"].item() for trial in first]
    assert speeds == [trial.feed["speed"].item() for trial in again]
    assert len(set(speeds)) == len(first) > 1


def test_a_capture_resumes_from_the_tensors_that_it_holds(monkeypatch):
    program, feeds = read(graph.load(model(CHAIN, weights="w"))), [{"x": noise(n, 1024)} for n in (1, 2)]
    with Runner() as runner:
        whole = runner.run(program, feeds)
        (capture := Capture(program, feeds)).fetch(runner, ["a"])
        ran, run = [], runner.run
        monkeypatch.setattr(runner, "run", lambda part, given: ran.append(part) or run(part, given))
        capture.fetch(runner, ["y"])
    assert [op.kind for part in ran for op in part.ops] == ["Relu", "Neg"]
    assert all(np.array_equal(capture.get("y")[index], whole[index]["y"]) for index in (0, 1))


def test_weights_are_written_once_for_all_sessions(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program, feed = read(graph.load(model(CHAIN, weights="w"))), {"x": noise(2, 1024)}
    with Runner() as runner:
        results = [runner.run(program.reaching([name], ["x"]), [feed])[0][name] for name in ("a", "y")]
        assert [file.stat().st_size for file in tmp_path.glob("*/weights")] == [program.weights["w"].nbytes]
    assert np.allclose(results[0], feed["x"] @ program.weights["w"].numpy(), atol=1e-3)
    assert np.array_equal(results[1], -np.maximum(results[0], 0))
    assert not list(tmp_path.iterdir())

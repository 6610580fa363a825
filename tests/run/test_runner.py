"""A crash, a hang or a lack of memory in the runtime leaves this process and its decisions alone."""

import threading

import numpy as np
import pytest

import surgery
from surgery import graph
from surgery.run import capture, process, tensor_store
from surgery.run.failure import Failure
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.settings import Cancelled, Settings
from tests.parity.models import LOOP, edited, norm
from tests.text_models import model

ENDLESS = LOOP.replace("{4}", "{9000000000000}")
FEED = {"x": np.ones(3, np.float32)}


def test_a_hang_is_stopped():
    report = surgery.compare(model(ENDLESS), model(ENDLESS), timeout=0.5)
    assert report.verdict == "inconclusive"
    assert "did not finish within 0.5 s" in report.reason


def test_a_run_can_be_cancelled_in_the_middle():
    cancel = threading.Event()
    with Runner(Settings(cancel=cancel)) as runner, runner.session(read(graph.load(model(ENDLESS)))) as run:
        child = runner._worker.process
        threading.Timer(0.2, cancel.set).start()
        with pytest.raises(Cancelled):
            run(FEED)
        assert child.poll() is not None


def test_a_crash_is_reported_and_the_next_run_works():
    with Runner() as runner:
        with runner.session(read(graph.load(model(ENDLESS)))) as run:
            threading.Timer(0.2, runner._worker.process.kill).start()
            failure = run(FEED)
        assert isinstance(failure, Failure)
        assert failure.lost
        assert "crashed" in str(failure)
        assert runner.run(read(graph.load(model(LOOP))), [FEED])[0]["y"].shape == (3,)


def test_a_run_that_takes_the_last_memory_is_stopped(monkeypatch):
    with Runner() as runner, runner.session(read(graph.load(model(ENDLESS)))) as run:
        monkeypatch.setattr(process, "free_memory", lambda: 0)
        assert "out of memory" in str(run(FEED))


def test_too_little_memory_is_said_beforehand_and_the_steps_are_still_checked(monkeypatch):
    monkeypatch.setattr(process, "free_memory", lambda: process.RESERVE + 1)
    told = []
    editor = edited(norm(), 1)
    report = editor.parity(progress=lambda done, total, text: told.append(text))
    assert report.verdict == "inconclusive"
    assert "GB of memory" in report.reason
    assert "GB of memory" in told[1]
    assert [step.evidence.verdict for step in report.steps] == ["pass"]
    assert edited(norm(), 1.01).parity().verdict == "fail"
    monkeypatch.undo()
    assert editor.parity().verdict == "pass"


def test_tensors_are_the_same_in_pieces_and_from_disk(monkeypatch):
    program = read(graph.load(norm()))
    feed = {"x": np.random.default_rng(0).standard_normal((4, 1024, 8), np.float32)}
    monkeypatch.setattr(tensor_store, "MEMORY", 0)
    monkeypatch.setattr(capture, "_PIECE_OPS", 2)
    with Runner() as runner:
        (whole,) = runner.run(program.replace(outputs=("h", "n", "y")), [feed])
        (pieces := capture.Capture(program, [feed])).fetch(runner, whole)
    assert pieces.store.size == whole["h"].nbytes
    assert all(np.array_equal(pieces.get(name)[0], value) for name, value in whole.items())

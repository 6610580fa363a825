"""The supervisor of worker processes."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from surgery.workers import Supervisor, WorkerLost, WorkerTimedOut


@pytest.fixture
def worker(tmp_path, monkeypatch):
    """One that evaluates the Python expression it is sent."""
    (tmp_path / "evaluating.py").write_text(
        "import os, time\nfrom surgery.workers import serve\ntime.sleep(0.3)\nserve(lambda code: eval(code))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    supervisor = Supervisor("evaluating", "Python")
    yield supervisor
    supervisor.stop()


def test_an_error_and_printed_text_leave_the_worker_in_use(worker):
    first = worker.start()
    assert worker.ask(("1 / 0",), 30) == (False, "division by zero")
    assert worker.ask(("os.write(1, b'noise')",), 30) == (True, 5)
    assert worker.start() is first


@pytest.mark.parametrize(
    ("code", "timeout", "error", "message"),
    [
        ("os._exit(3)", 30, WorkerLost, r"Python crashed \(exit status"),
        ("time.sleep(60)", 0.1, WorkerTimedOut, "Python did not finish within 0.1 s"),
    ],
)
def test_a_lost_worker_is_gone_and_the_next_request_gets_a_new_one(worker, code, timeout, error, message):
    first = worker.start()
    with pytest.raises(error, match=message):
        worker.ask((code,), timeout)
    assert first.poll() is not None
    assert worker.ask(("6 * 7",), 30) == (True, 42)


def test_after_an_interrupt_no_late_answer_is_taken_for_the_next(worker):
    def interrupt():
        raise KeyboardInterrupt

    worker.ask(("0",), 30)
    with pytest.raises(KeyboardInterrupt):
        worker.ask(("time.sleep(60)",), 30, interrupt)
    assert worker.ask(("6 * 7",), 30) == (True, 42)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_fork_gets_its_own_worker_and_leaves_the_parents_alone():
    code = """if True:
        import os, sys
        from surgery.ui.drawing.engine import PROCESS
        assert PROCESS.run("digraph { a }")
        first = PROCESS.start()
        if os.fork() == 0:
            assert "node b" in PROCESS.run("digraph { b }") and PROCESS.start().pid != first.pid
            sys.exit()
        assert os.wait()[1] == 0
        assert "node c" in PROCESS.run("digraph { c }") and PROCESS.start() is first
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_graphviz_starts_without_a_heavy_import_on_either_side():
    code = """if True:
        import sys, surgery.ui.drawing.engine, surgery.ui.drawing.worker
        assert not {"numpy", "onnx", "psutil", "msgspec", "graphviz"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_worker_that_another_ends_is_waited_for(worker):
    """A Jupyter kernel ends its children on shutdown, and hangs while one of them is left as a zombie."""
    process = worker.start()
    (listener,) = (thread for thread in threading.enumerate() if process in getattr(thread, "_args", ()))
    os.kill(process.pid, signal.SIGTERM)
    listener.join(30)
    assert process.returncode is not None

"""Whatever the page sends gets an answer, and never a traceback."""

import inspect
import queue
import random

import pytest

import surgery
from surgery.edits.definition import EDITS
from surgery.ui.actions.registry import _ACTIONS

TEXTS = ["", " ", "stem/Conv", "image", "logits", "stem/weight", "function", "flops", "onnx", "groups", "linear"]
TEXTS += ["gelu@*", "1x3x8x8", "-1", "nan", "out.onnx", "\0", '"<\\\n>', "名", "x" * 5000]
SLOW = {"tune", "bench", "to_fp16"}  # they run for seconds, whatever they are given


def anything(rng, kind="", depth=2):
    makers = {
        "str": lambda: rng.choice(TEXTS),
        "int": lambda: rng.choice([-1, 0, 1, 17, 2**70]),
        "bool": lambda: rng.random() < 0.5,
        "other": lambda: rng.choice([None, 0.5]),
        "list": lambda: [anything(rng, depth=depth - 1) for _ in range(rng.randrange(4 * (depth > 0) + 1))],
        "dict": lambda: {rng.choice(TEXTS): anything(rng, depth=depth - 1) for _ in range(depth > 0)},
    }
    fitting = [name for name in makers if kind.startswith(name) and rng.random() < 0.9]
    return makers[rng.choice(fitting or ["str", "str", *makers])]()


def message_for(rng, editor):
    name = rng.choice([*sorted(_ACTIONS.keys() - SLOW), *["edit"] * 15, "missing"])
    if name == "missing":
        return rng.choice([anything(rng), {"action": anything(rng)}, {"action": "redo", "args": anything(rng)}])
    parameters = inspect.signature(_ACTIONS[name].run).parameters
    arguments = {key: anything(rng, p.annotation) for key, p in parameters.items() if key not in ("context", "job")}
    if "call" in arguments:
        arguments["call"] = rng.choice(sorted(EDITS))
    if "id" in arguments and (ids := [each.id for each in (*editor.proposals, *editor.steps)]) and rng.random() < 0.5:
        arguments["id"] = rng.choice(ids)
    return {"id": 1, "action": name, "args": arguments}


@pytest.mark.parametrize("seed", range(3))
def test_random_messages(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, answers = random.Random(seed), queue.Queue()
    bench = surgery.show(surgery.sample())
    bench.send = lambda answer: answer.keys() & {"result", "error"} and answers.put(answer)
    errors = []
    for _ in range(150):
        bench._receive(message := message_for(rng, bench.editor))
        errors.append(answers.get(timeout=120).get("error", ""))
        assert "hit a bug" not in errors[-1], message
    bench.close()
    assert 20 < errors.count("") < 130

"""Score a lossy edit by its task, without the product's code.

  loss   the task's loss against the float original, on test samples, with ONNX Runtime's optimisation on
  size   bytes over the original's
  time   CPU time over the original's, one thread, interleaved; for a decoder, of one token on a cache of 128

`feeds(name, "calibration")` gives the data that an edit may see, and `TASKS[name].loss` its metric.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tests.corpus.build import FOLDER
from tests.corpus.feeds import Feed
from tests.corpus.score import latency, session

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Task(NamedTuple):
    samples: str
    feed: Callable[[np.ndarray], Feed]
    loss: Callable[[np.ndarray, np.ndarray], float]  # of the first output, for one feed


def planes(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def sentence(ids: np.ndarray) -> Feed:
    return {
        "input_ids": ids[None],
        "attention_mask": np.ones_like(ids)[None],
        "token_type_ids": np.zeros_like(ids)[None],
    }


def smollm2(ids: np.ndarray, past: int = 0) -> Feed:
    cache = np.random.default_rng(0).standard_normal((1, 3, past, 64), np.float32)
    feed = {
        "input_ids": ids[None],
        "attention_mask": np.ones((1, past + len(ids)), np.int64),
        "position_ids": np.arange(past, past + len(ids))[None],
    }
    return feed | {f"past_key_values.{layer}.{kind}": cache for layer in range(30) for kind in ("key", "value")}


def other_class(want: np.ndarray, got: np.ndarray) -> float:
    return float(np.mean(want.argmax(-1) != got.argmax(-1)))


def mask_difference(want: np.ndarray, got: np.ndarray) -> float:
    """One minus the intersection over union of the text masks."""
    return float(np.sum((want > 0.3) ^ (got > 0.3)) / max(1, np.sum((want > 0.3) | (got > 0.3))))


def other_text(want: np.ndarray, got: np.ndarray) -> float:
    def read(scores: np.ndarray) -> list[int]:
        best = scores[0].argmax(-1)
        return best[(best != 0) & (best != np.r_[-1, best[:-1]])].tolist()

    return float(read(want) != read(got))


def cosine_distance(want: np.ndarray, got: np.ndarray) -> float:
    a, b = want[0].mean(0), got[0].mean(0)
    return float(1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def divergence(want: np.ndarray, got: np.ndarray) -> float:
    """The mean KL divergence of the next token, in nats."""
    p, q = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in (want.astype(float), got.astype(float)))
    return float((np.exp(p) * (p - q)).sum(-1).mean())


TASKS = {
    "resnet50": Task("photos", lambda x: {"pixel_values": planes((x / 255 - MEAN) / STD)}, other_class),
    "ppocr_v3_det": Task("pages", lambda x: {"x": planes((x[..., ::-1] / 255 - MEAN) / STD)}, mask_difference),
    "ppocr_v3_rec": Task("lines", lambda x: {"x": planes(x[..., ::-1] / 127.5 - 1)}, other_text),
    "minilm": Task("sentences", sentence, cosine_distance),
    "smollm2": Task("passages", smollm2, divergence),
}


def feeds(name: str, part: str) -> list[Feed]:
    return [TASKS[name].feed(sample) for sample in np.load(FOLDER / f"{part}.npz")[TASKS[name].samples]]


def size(path: Path) -> int:
    weights = onnx.load(path, load_external_data=False).graph.initializer
    files = {entry.value for weight in weights for entry in weight.external_data if entry.key == "location"}
    return sum(file.stat().st_size for file in {path, *(path.with_name(name) for name in files)})


def score(name: str, edited: Path) -> dict:
    original, tests = FOLDER / f"{name}.onnx", feeds(name, "test")
    before, after = session(original, "on"), session(edited, "on")
    loss = np.mean([TASKS[name].loss(before.run(None, feed)[0], after.run(None, feed)[0]) for feed in tests])
    timed = smollm2(np.array([100]), past=128) if name == "smollm2" else tests[0]
    return {
        "model": name,
        "loss": round(float(loss), 4),
        "size": round(size(edited) / size(original), 3),
        "time": latency(original, edited, timed, "on"),
    }

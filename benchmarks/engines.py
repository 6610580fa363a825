"""Build the reference models in TensorRT: `python -m benchmarks.engines [NAME ...]`.

Each is built as it is, and after approving everything for the target, at its own opset and at 23. The profile's min,
opt and max differ wherever the model has a dynamic size.
"""

import argparse

import numpy as np

import surgery
from surgery import targets
from surgery.run.failure import Failure
from surgery.run.runner import Runner
from surgery.run.scratch import temporary_folder
from tests.corpus import path
from tests.corpus.feeds import FEEDS

TARGET = targets.load("tensorrt")


def pictures(*sizes: tuple[int, int]) -> list[list[int]]:
    return [[batch, 3, *size] for batch, size in enumerate(sizes, 1)]


TOKENS = [[1, 2], [2, 32], [4, 128]]
BATCHES = {"pixel_values": pictures(*[(224, 224)] * 3)}
PROFILES = {
    "ppocr_v3_det": {"x": pictures((32, 64), (320, 480), (640, 960))},
    "ppocr_v3_rec": {"x": pictures((48, 64), (48, 320), (48, 640))},
    "ppocr_cls": {"x": pictures((48, 64), (48, 192), (48, 320))},
    "minilm": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), TOKENS),
    "llama_small": dict.fromkeys(("input_ids", "attention_mask"), TOKENS),
    "vit_opset13": BATCHES,
    "vit_dynamo": {},
    "regnet_y": BATCHES,
    "silero_vad": {"input": [[1, 576], [2, 576], [3, 576]], "state": [[2, batch, 128] for batch in (1, 2, 3)]},
    "piper": {"input": [[1, 4], [1, 24], [1, 100]], "input_lengths": [[1]] * 3},
}


def outcome(name: str, opset: int | None, runner: Runner, *, edited: bool = True) -> str:
    with temporary_folder() as folder:
        file = path(name)
        if edited:
            try:
                editor = surgery.open(file, target="tensorrt", opset=opset)
            except surgery.SurgeryError as error:
                return str(error)
            editor.approve_all()
            file = editor.export(folder / "m.onnx", parity=False).files[0]
        feeds = FEEDS[name](np.random.default_rng(0))[:1]
        built = runner.call(TARGET.build, file, folder / "m.engine", PROFILES[name], feeds)
    return built.message if isinstance(built, Failure) else built.refusals[0].reason if built.refusals else "builds"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PROFILES)}; by default all")
    print("| Model | Original | Export | At opset 23 |\n|---|---|---|---|")
    with Runner() as runner:
        for name in parser.parse_args().names or PROFILES:
            cells = [outcome(name, None, runner, edited=False), *(outcome(name, each, runner) for each in (None, 23))]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

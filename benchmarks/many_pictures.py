"""Peak memory on 10 and on 1,000 pictures: `python -m benchmarks.many_pictures [parity|compare|lossy|quantize ...]`.

The model is a small classifier at 224 x 224, so that the feeds are most of what could grow: 1,000 are 600 MB. Each job
runs in a process of its own, whose resident memory is sampled together with its workers'.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from PIL import Image

from tests.text_models import model

COUNTS = (10, 1000)
MODEL = """g (float[1,3,224,224] x, float[16,3,4,4] w, float[32,16,4,4] v) => (float[1,32] y) {
    c = Conv<strides=[4,4]>(x, w) i = Identity(c) r = Relu(i) d = Conv<strides=[4,4]>(r, v)
    p = GlobalMaxPool(d) y = Flatten(p)
}"""
JOBS = {
    "parity": "e = surgery.open(a, inputs=photos); e.approve_all(); print(e.parity())",
    "compare": "e = surgery.open(a); e.approve_all(); print(surgery.compare(a, e.to_proto(), inputs=photos))",
    "lossy": "e = surgery.open(a); e.to_fp16(); "
    "print(surgery.compare(a, e.to_proto(), inputs=photos, lossy=True).feeds)",
    "quantize": "print(surgery.open(a, target='onnxruntime', inputs=photos).quantize('int8', None).loss.count)",
}
START = "import sys, surgery; a = sys.argv[1]; photos = surgery.pictures(sys.argv[2], resize='crop', scale=1 / 255)"


def peak_of(command: list[str]) -> float:
    process, peak = psutil.Popen(command), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1e6


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model(MODEL, weights="w v"), source := Path(folder, "model.onnx"))
        for count in COUNTS:
            Path(folder, str(count)).mkdir()
            for number in range(count):
                patches = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
                patches.resize((320, 240), Image.Resampling.NEAREST).save(Path(folder, str(count), f"{number}.jpg"))
        for job in sys.argv[1:] or JOBS:
            command = [sys.executable, "-c", f"{START}; {JOBS[job]}", str(source)]
            few, many = (peak_of([*command, str(Path(folder, str(count)))]) for count in COUNTS)
            print(f"{job}: {few:.0f} MB, then {many:.0f} MB, {many / few:.2f} times as much", flush=True)


if __name__ == "__main__":
    main()

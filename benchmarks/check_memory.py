"""Peak memory of `surgery fuse` with its check: `python -m benchmarks.check_memory MODEL.onnx [FLAG ...]`.

It is the resident memory of the process and its workers together, sampled 50 times a second.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def main() -> None:
    source, *flags = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "surgery", "fuse", source, "-o", str(Path(folder, "fused.onnx")), *flags]
        process, peak = subprocess.Popen(command), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True))))
            time.sleep(0.02)
    print(f"Peak: {peak / 1e9:.2f} GB, {peak / Path(source).stat().st_size:.1f} times the file.")
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()

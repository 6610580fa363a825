"""CPU time and peak memory of `surgery fuse --no-parity` beside onnxslim and onnxsim, each as a whole process.

python -m benchmarks.fuse_cost [NAME ...] [--runs N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import measure
from tests import corpus

TOOLS = {
    "surgery": lambda model, out: ["-m", "surgery", "fuse", model, "-o", out, "--no-parity"],
    "onnxslim": lambda model, out: ["-m", "onnxslim", model, out],
    "onnxsim": lambda model, out: ["-m", "onnxsim", model, out],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=corpus.NAMES)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | CPU s | ÷ onnxslim | ÷ onnxsim | Peak MB | ÷ onnxslim | ÷ onnxsim |\n" + "|---" * 7 + "|")
    for name in arguments.names:
        costs = {tool: [] for tool in TOOLS}
        for _ in range(arguments.runs):
            for tool, command in TOOLS.items():
                with tempfile.TemporaryDirectory() as folder:
                    costs[tool].append(measure([sys.executable, *command(corpus.path(name), Path(folder, "out.onnx"))]))
        cells = []
        for field, digits in (("seconds", 1), ("megabytes", 0)):
            ours, *peers = (min(getattr(cost, field) for cost in costs[tool]) for tool in TOOLS)
            cells += [f"{ours:.{digits}f}", *(f"{ours / peer:.2f}" for peer in peers)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

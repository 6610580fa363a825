"""False alarms and cost of the parity check, with no inputs given.

python -m benchmarks.parity alarms [--opset N] [MODEL ...]   verdicts after approve_all, and on onnxslim's output
python -m benchmarks.parity cost                             the whole job on ppocr_v3_det, against onnxsim's
"""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import surgery
from tests import corpus


def cpu_seconds() -> float:
    """Of this process and all its children, running or ended."""
    own = psutil.Process()
    return sum(own.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in own.children(recursive=True))


def summary(report: surgery.Report, seconds: float) -> str:
    worst = max((output.error for output in report.outputs), default=0)
    verdict = f"{report.verdict} on {' and '.join(report.basis)}" if report.basis else str(report)
    return f"{verdict} | {len(report.steps)} | {worst:.0e} | {seconds:.0f}"


def alarms(names: list[str], opset: int | None, folder: Path) -> None:
    import onnxslim

    print("| Model | After `approve_all` | Steps | Error | CPU s | onnxslim's output | Regions | Error | CPU s |")
    print("|---" * 9 + "|")
    for name in names:
        editor = surgery.open(corpus.path(name), opset=opset)
        editor.approve_all()
        start = cpu_seconds()
        ours = summary(editor.parity(), cpu_seconds() - start)
        del editor
        with contextlib.redirect_stdout(io.StringIO()):
            onnxslim.slim(str(corpus.path(name)), str(folder / "slim.onnx"))
        start = cpu_seconds()
        theirs = summary(surgery.compare(corpus.path(name), folder / "slim.onnx"), cpu_seconds() - start)
        print(f"| {name} | {ours} | {theirs} |", flush=True)


def cost(folder: Path, rounds: int = 3) -> None:
    """Whole processes, file to file. onnxsim does not check without a shape; it gets the detector's usual one."""
    source, output = str(corpus.path("ppocr_v3_det")), str(folder / "out.onnx")
    ours = (
        "import surgery, sys; e = surgery.open(sys.argv[1]); e.approve_all(); sys.exit(not e.export(sys.argv[2]).basis)"
    )
    onnxsim = [sys.executable, "-m", "onnxsim", source, output, "3", "--test-input-shape"]
    commands = {
        "surgery: approve all, check, export": [sys.executable, "-c", ours, source, output],
        "onnxsim, check_n=3, 1x3x640x640": [*onnxsim, "x:1,3,640,640"],
        "onnxsim, check_n=3, 1x3x96x160": [*onnxsim, "x:1,3,96,160"],
    }
    times: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
    for _ in range(rounds):
        for label, command in commands.items():
            cpu, wall = cpu_seconds(), time.monotonic()
            subprocess.run(command, check=True, capture_output=True)
            times[label].append((cpu_seconds() - cpu, time.monotonic() - wall))
    medians = {label: [statistics.median(kind) for kind in zip(*runs, strict=True)] for label, runs in times.items()}
    own = next(iter(medians.values()))
    print("| Command | CPU s | Wall s | Ours over it, CPU | Wall |\n|---|---|---|---|---|")
    for label, (cpu, wall) in medians.items():
        print(f"| {label} | {cpu:.1f} | {wall:.1f} | {own[0] / cpu:.2f} | {own[1] / wall:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["alarms", "cost"])
    parser.add_argument("models", nargs="*", default=corpus.NAMES)
    parser.add_argument("--opset", type=int)
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "cost":
            cost(Path(folder))
        else:
            alarms(arguments.models, arguments.opset, Path(folder))


if __name__ == "__main__":
    main()

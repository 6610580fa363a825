"""False alarms and cost of the parity check, with no inputs given.

python -m benchmarks.parity alarms [--opset N] [MODEL ...]   verdicts after approve_all, and on the peers' outputs
python -m benchmarks.parity ratio [MODEL ...]                CPU time of `surgery fuse` over that of --no-parity
python -m benchmarks.parity cost                             the whole job on ppocr_v3_det, against onnxsim's

A MODEL is a reference model's name, or the path of an .onnx file.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import surgery
from benchmarks.processes import measure
from tests import corpus

PEERS = ("onnxslim", "onnxsim")
LOAD = "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1], providers=['CPUExecutionProvider'])"


def cpu_seconds() -> float:
    """Of this process and all its children, running or ended."""
    own = psutil.Process()
    return sum(own.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in own.children(recursive=True))


def summary(report: surgery.Report, seconds: float) -> str:
    worst = max((output.error for output in report.outputs), default=0)
    verdict = f"{report.verdict} on {' and '.join(report.basis)}" if report.basis else str(report)
    return f"{verdict} | {len(report.steps)} | {worst:.0e} | {seconds:.0f}"


def path_of(model: str) -> Path:
    return Path(model) if model.endswith(".onnx") else corpus.path(model)


def peer_summary(peer: str, source: Path) -> str:
    """The cells for `compare` on a peer's output. A file that is no model for plain ONNX Runtime is left out."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.onnx")
        if subprocess.run([sys.executable, "-m", peer, source, output], capture_output=True, check=False).returncode:
            return f"left out: {peer} fails | | |"
        if subprocess.run([sys.executable, "-c", LOAD, output], capture_output=True, check=False).returncode:
            return "left out: ONNX Runtime cannot load it | | |"
        start = cpu_seconds()
        return summary(surgery.compare(source, output), cpu_seconds() - start)


def alarms(models: list[str], opset: int | None) -> None:
    columns = ["Model", "After `approve_all`", "Steps", "Error", "CPU s"]
    for peer in PEERS:
        columns += [f"{peer}'s output", "Regions", "Error", "CPU s"]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for source in map(path_of, models):
        editor = surgery.open(source, opset=opset)
        editor.approve_all()
        start = cpu_seconds()
        ours = summary(editor.parity(), cpu_seconds() - start)
        del editor
        theirs = " | ".join(peer_summary(peer, source) for peer in PEERS)
        print(f"| {source.stem} | {ours} | {theirs} |", flush=True)


def ratio(models: list[str], folder: Path) -> None:
    """Whole processes with their workers. A check that does not pass stops the benchmark."""
    print("| Model | `--no-parity`, CPU s | With the check | Ratio |\n|---|---|---|---|")
    for source in map(path_of, models):
        fuse = [sys.executable, "-m", "surgery", "fuse", source, "-o", folder / "out.onnx"]
        plain, checked = measure([*fuse, "--no-parity"]).seconds, measure(fuse).seconds
        print(f"| {source.stem} | {plain:.1f} | {checked:.1f} | {checked / plain:.1f} |", flush=True)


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
    parser.add_argument("what", choices=["alarms", "ratio", "cost"])
    parser.add_argument("models", nargs="*", default=corpus.NAMES)
    parser.add_argument("--opset", type=int)
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "cost":
            cost(Path(folder))
        elif arguments.what == "ratio":
            ratio(arguments.models, Path(folder))
        else:
            alarms(arguments.models, arguments.opset)


if __name__ == "__main__":
    main()

"""Run the reference models in a target's own runtime: `python -m benchmarks.targets TARGET [NAME ...]`.

Each row is taken from the parity report, after approving everything.
"""

import argparse

import numpy as np

import surgery
from surgery import targets
from tests.corpus import NAMES, path
from tests.corpus.feeds import FEEDS


def row(target: str, name: str) -> list[str]:
    editor = surgery.open(path(name), target=target, inputs=FEEDS[name](np.random.default_rng(0)))
    editor.approve_all()
    report = editor.parity()
    sections = {section.title: section for section in report.sections}
    run = sections.get(targets.load(target).title)
    models = sections["Latency"].data["models"] if "Latency" in sections else []
    times = {
        each["name"]: " / ".join(f"{each[f'{key}_ms']:.1f}" for key in ("min", "max", "average")) for each in models
    }
    errors = [float(cells[1]) for cells in run.rows] if run else []
    note = "" if report.verdict == "pass" else report.reason
    note += ", ".join(f"{count} {kind}" for kind, count in (run.data.get("layers", {}) if run else {}).items())
    return [
        report.verdict,
        f"{max(errors):.1e}" if errors else "",
        times.get("before", ""),
        times.get("after", ""),
        note,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["onnxruntime", "openvino", "ncnn"])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown: {', '.join(unknown)}")
    print("| Model | Parity | Error | Before, ms (min / max / average) | After | Note |\n|---|---|--:|--:|--:|---|")
    for name in options.names or NAMES:
        print(f"| `{name}` | {' | '.join(row(options.target, name))} |", flush=True)


if __name__ == "__main__":
    main()

"""Time unedited models against themselves: `python -m benchmarks.self_timing [NAME ...] [--runs N]`.

The true ratio is 1, so every "faster" or "slower" is a false finding.
"""

import argparse
import statistics

import surgery
from tests import corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["silero_vad", "ppocr_cls"])
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    print("| Model | Mean ratio | Lowest | Highest | False findings |\n|---|--:|--:|--:|--:|")
    for name in arguments.names:
        editor = surgery.open(corpus.path(name))
        found = [editor.bench().ratios[0] for _ in range(arguments.runs)]
        ratios, false = [each.median for each in found], sum(each.finding != "within the noise" for each in found)
        figures = " | ".join(f"{f(ratios):.3f}" for f in (statistics.fmean, min, max))
        print(f"| `{name}` | {figures} | {false} of {len(found)} |", flush=True)


if __name__ == "__main__":
    main()

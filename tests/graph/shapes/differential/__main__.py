"""The long run: python -m tests.graph.shapes.differential [--cases N] [--first SEED] [OPERATOR ...]"""

import argparse
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.graph.shapes.differential.case import GENERATORS
from tests.graph.shapes.differential.check import check


def outcomes(cases):
    """The outcome of each operator and seed, or None where the case crashed the runtime."""
    done = 0
    while done < len(cases):
        with ProcessPoolExecutor(1) as worker:
            try:
                for outcome in worker.map(check, *zip(*cases[done:], strict=True)):
                    done += 1
                    yield outcome
            except BrokenProcessPool:
                done += 1
                yield None


def main():
    parser = argparse.ArgumentParser(description="Hold proven shapes and contents against ONNX Runtime.")
    parser.add_argument("operators", nargs="*", default=sorted(GENERATORS))
    parser.add_argument("--cases", type=int, default=300, help="for each operator")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    runs = failures = 0
    seeds = range(options.first, options.first + options.cases)
    results = outcomes(list(itertools.product(options.operators, seeds)))
    for operator in options.operators:
        found = list(itertools.islice(results, len(seeds)))
        ran = [outcome for outcome in found if outcome is not None and outcome.runs]
        faults = [fault for outcome in ran for fault in outcome.faults]
        print(f"{operator}: {len(ran)} ran, {found.count(None)} crashed, {len(faults)} wrong", flush=True)
        print(*sorted(faults, key=len)[:2], sep="\n", end="\n" if faults else "")
        runs += sum(outcome.runs for outcome in ran)
        failures += len(faults) if ran else 1
    print(f"{len(options.operators)} operators, {runs} runs, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

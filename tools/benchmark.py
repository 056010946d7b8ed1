"""Time fsod-aug beside its baselines, in one run: `python tools/benchmark.py [CASE ...]`.

Each side of each case runs in a fresh process, on the same device and threads.
"""

import argparse
import multiprocessing
import resource
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

warnings.simplefilter("ignore")

import data_cases  # noqa: E402
import network_cases  # noqa: E402
import pipeline_cases  # noqa: E402
from harness import Bench, Side, Timing  # noqa: E402

CASES = network_cases.CASES | data_cases.CASES | pipeline_cases.CASES


def _measured(side: Side, bench: Bench) -> tuple[Timing, float]:
    return side(bench), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def apart(side: Side, bench: Bench) -> tuple[Timing, float]:
    """The side's timing, and its peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measured, side, bench).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"beginnings of: {', '.join(CASES)}")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/voc07"), help="the small benchmark")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    chosen = [name for name in CASES if name.startswith(tuple(options.cases or [""]))]
    if not chosen or not (options.data / "detector/model.pth").is_file():
        parser.error(
            "no such case" if not chosen else f"{options.data} is not the small benchmark (docs/results.md)"
        )
    print("| case | baseline | ours | ratio | notes |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data.absolute(), Path(scratch), options.device)
        for name in chosen:
            case = CASES[name]
            if case.prepare:
                apart(case.prepare, bench)
            theirs, their_memory = apart(case.baseline, bench) if case.baseline else (None, 0)
            ours, memory = apart(case.ours, bench)
            notes = [
                f"baseline {theirs.note}" if theirs and theirs.note else "",
                ours.note and f"ours {ours.note}",
            ]
            notes += [f"peak memory {their_memory:.1f} and {memory:.1f} GB"] if case.memory else []
            ratio = f"{theirs.seconds / ours.seconds:.1f}x" if theirs else "-"
            print(
                f"| {name} | {theirs or '-'} | {ours} | {ratio} | {'; '.join(filter(None, notes))} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

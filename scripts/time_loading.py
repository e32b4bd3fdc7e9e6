"""Prints the time and peak memory of loading each file that make_large_models.py wrote.

python scripts/time_loading.py target/release/wgpu-rnn FOLDER

It imports no framework, because Linux counts the parent's memory in a child's peak.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


def measure(command: list[str | Path]) -> tuple[float, float]:
    """The milliseconds and the peak megabytes of a whole process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {command}")
    return (time.perf_counter() - start) * 1e3, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    program, folder = sys.argv[1], Path(sys.argv[2])
    print("| file | 1 MB, load and one step | 50 MB | 200 MB | peak memory at 200 MB |")
    print("|---|---|---|---|---|")
    for kind in ["safetensors", "pt", "onnx", "dynamo.onnx", "keras", "h5"]:
        layers = ["--layers", "lstm"] if kind in ("safetensors", "pt") else []
        step = [f"{folder}/1/x.npy", "-o", f"{folder}/1/y.npy", "--backend", "cpu"]
        commands: list[list[str | Path]] = [
            [program, "run", folder / f"1/model.{kind}", *step],
            [program, "summary", folder / f"50/model.{kind}"],
            [program, "summary", folder / f"200/model.{kind}"],
        ]
        runs = [[measure([*line, *layers]) for _ in range(5)] for line in commands]
        times = [f"{statistics.median(run[0] for run in size):.0f} ms" for size in runs]
        peak = max(run[1] for run in runs[-1])
        print(f"| `.{kind}` | {' | '.join(times)} | {peak:.0f} MB |")


if __name__ == "__main__":
    main()

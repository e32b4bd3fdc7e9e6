"""Times one frame of Silero VAD and of DTLN's first stage beside ONNX Runtime, on one thread.

python benches/frames.py silero_vad.onnx model_1.onnx
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime

BATCHES = [1, 4, 13, 64, 256]
ROUNDS = 3


def ours(model: Path, batch: int, steps: int, *switches: str) -> float:
    bench = ["cargo", "bench", "-q", "--features", "onnx", "--bench", "frames", "--"]
    arguments = [str(model.resolve()), str(batch), str(steps), *switches]
    root = Path(__file__).resolve().parent.parent
    return float(subprocess.check_output([*bench, *arguments], cwd=root))


def theirs(model: Path, feeds: dict[str, np.ndarray]) -> float:
    """The median microseconds of a call."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    times: list[float] = []
    start = time.perf_counter()
    while time.perf_counter() < start + 0.5:
        call = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - call)
    return statistics.median(times) * 1e6


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(np.float32)


def report(name: str, batch: int, rounds: list[tuple[float, float]]) -> None:
    own, peer = (min(times) for times in zip(*rounds))
    print(
        f"| {name} | {batch} | {own:.1f} | {peer:.1f} | {peer / own:.1f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("silero", type=Path)
    parser.add_argument("dtln", type=Path)
    silero, dtln = vars(parser.parse_args()).values()
    print("| Model | Batch | wgpu-rnn, µs | ONNX Runtime, µs | Speed-up |")
    print("|---|---:|---:|---:|---:|")
    for batch in BATCHES:
        feeds = {
            "input": noise(batch, 576),
            "state": noise(2, batch, 128),
            "sr": np.array(16000),
        }
        rounds = [
            (ours(silero, batch, 576, "sr=16000"), theirs(silero, feeds))
            for _ in range(ROUNDS)
        ]
        report("Silero VAD", batch, rounds)
    # The file fixes its batch size at 1, so ONNX Runtime takes a call for each row.
    feeds = {"input_2": noise(1, 1, 257), "input_3": noise(1, 2, 128, 2)}
    for batch in BATCHES:
        rounds = [
            (ours(dtln, batch, 1), batch * theirs(dtln, feeds)) for _ in range(ROUNDS)
        ]
        report("DTLN", batch, rounds)


if __name__ == "__main__":
    main()

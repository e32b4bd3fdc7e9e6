"""Times generation on the CPU beside the same loop around ONNX Runtime.

    python benches/generation.py path/to/wgpu-rnn

The model is an embedding, an LSTM and a dense layer, and tokens are drawn at temperature 1. Our time
is the difference between a long and a short run of the command, which leaves out its start.
"""

import argparse
import functools
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch

# Tokens, units, batch, and the steps to time.
SIZES = [
    (96, 128, 1, 20_000),
    (300, 200, 5, 3000),
    (20_000, 256, 3, 200),
    (96, 1024, 64, 100),
]
EMBEDDING, ROUNDS = 64, 3


class Writer(torch.nn.Module):
    def __init__(self, tokens: int, units: int) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(tokens, EMBEDDING)
        self.lstm = torch.nn.LSTM(EMBEDDING, units)
        self.head = torch.nn.Linear(units, tokens)

    def forward(
        self, token: torch.Tensor, h: torch.Tensor, c: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        y, (h, c) = self.lstm(self.embed(token)[None], (h, c))
        return self.head(y[0]).softmax(-1), h, c


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(binary: Path, folder: Path, size: tuple[int, int, int, int]) -> str:
    tokens, units, batch, steps = size
    torch.manual_seed(0)
    writer, prompts = Writer(tokens, units), torch.arange(batch) % tokens
    zeros = torch.zeros(1, batch, units)
    torch.save(writer.state_dict(), folder / "writer.pt")
    np.save(folder / "prompts.npy", prompts[:, None].numpy())
    path, names = folder / "writer.onnx", ["token", "h", "c"]
    torch.onnx.export(
        writer, (prompts, zeros, zeros), path, input_names=names, dynamo=False
    )

    def ours(count: int, temperature: int = 1) -> None:
        command = "generate writer.pt prompts.npy -o new.npy --layers embed,lstm,head"
        flags = [f"--steps={count}", f"--temperature={temperature}", "--backend=cpu"]
        subprocess.run([binary, *command.split(), *flags], cwd=folder, check=True)

    def theirs(session: onnxruntime.InferenceSession) -> None:
        token, h, c = prompts.numpy(), zeros.numpy(), zeros.numpy()
        for uniform in np.random.default_rng(0).random((steps, batch, 1), np.float32):
            chances, h, c = session.run(None, {"token": token, "h": h, "c": c})
            token = (chances.cumsum(1) > uniform).argmax(1)

    ours(20, temperature=0)
    token, h, c = prompts, zeros, zeros
    for drawn in np.load(folder / "new.npy").T:
        chances, h, c = writer(token, h, c)
        token = chances.argmax(1)
        if not np.array_equal(drawn, token):
            raise RuntimeError(f"the likeliest tokens of {size} are not PyTorch's")

    short, long, peer = [], [], []
    for threads in [1, 0] * ROUNDS:
        short.append(seconds(lambda: ours(1)))
        long.append(seconds(lambda: ours(1 + steps)))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        peer.append(
            seconds(
                functools.partial(theirs, onnxruntime.InferenceSession(path, options))
            )
        )
    own, other = (min(long) - min(short)) / steps * 1e6, min(peer) / steps * 1e6
    return f"| {tokens} | {units} | {batch} | {own:.1f} | {other:.1f} | {other / own:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary.resolve()
    warnings.simplefilter("ignore")
    print("| tokens | units | batch | wgpu-rnn, µs a step | ONNX Runtime | ratio |")
    print("|--:" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            print(compare(binary, Path(folder), size), flush=True)


if __name__ == "__main__":
    main()

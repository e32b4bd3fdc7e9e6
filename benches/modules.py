"""Times the Python package on the CPU, beside `torch.nn` and ONNX Runtime.

    pip install ./bindings/python -r benches/requirements.txt
    python benches/modules.py layers|changed|training|frames [SHAPE ...]

Both contenders run in this process, with PyTorch's threads alive. Their results are compared first.
They then alternate for some rounds, and each keeps its best round median.
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
import torch
import wgpu_rnn
from contenders import Problem
from frames import noise
from peers import CPU_ONLY, SETTLE_SECONDS, SHAPES
from tables import OURS, Table, median_seconds
from torch import Tensor, nn
from wgpu_rnn.torch import convert

# The name of a contender, its threads, and a call that gives what is compared.
Contenders = Iterator[tuple[str, int, Callable[[], Any]]]
CORES = torch.get_num_threads()
VOCABULARY = 65


def each_way(
    model: nn.Module, prepare: Callable[[Any], Callable[[], Any]]
) -> Contenders:
    yield OURS, CORES, prepare(convert(copy.deepcopy(model)))
    for threads in sorted({1, CORES}):
        yield "PyTorch", threads, prepare(copy.deepcopy(model))


def layers(shape: str, changes: bool = False) -> Contenders:
    """Forward, and backward to the weights."""
    problem = Problem(shape, None, True)
    module, x = problem.module, problem.x

    def prepare(module: nn.Module) -> Callable[[], list[Tensor]]:
        weights = list(module.parameters())
        first_values = [weight.detach().numpy().reshape(-1)[:1] for weight in weights]

        def call() -> list[Tensor]:
            for value in first_values if changes else []:
                value *= -1
            y, _ = module(x)
            return [y, *torch.autograd.grad(y.sum(), weights)]

        return call

    return each_way(module, prepare)


def changed(shape: str) -> Contenders:
    """Forward and backward, with weights that have changed and must be packed again."""
    return layers(shape, changes=True)


def training(shape: str) -> Contenders:
    """A step of a character model: embedding, layers, head, loss, clipping and Adam."""
    problem = Problem(shape, None, True)
    module, (steps, batch, _) = problem.module, problem.x.shape
    table = nn.Embedding(VOCABULARY, module.input_size)
    head = nn.Linear(module.hidden_size * (1 + module.bidirectional), VOCABULARY)
    tokens = torch.randint(VOCABULARY, (steps + 1, batch))

    def prepare(model: nn.ModuleList) -> Callable[[], list[Tensor]]:
        optimizer, (table, module, head) = torch.optim.Adam(model.parameters()), model

        def call() -> list[Tensor]:
            logits = head(module(table(tokens[:-1]))[0]).flatten(0, 1)
            loss = nn.functional.cross_entropy(logits, tokens[1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return [loss, norm]

        return call

    return each_way(nn.ModuleList([table, module, head]), prepare)


def frames(shape: str) -> Contenders:
    """One frame of an ONNX file on one thread. The path of Silero VAD may stand for a shape."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source: str | bytes
    if shape.endswith(".onnx"):
        source, fixed = shape, {"sr": 16_000}
        feeds = {"input": noise(1, 576), "state": noise(2, 1, 128)}
    else:
        problem = Problem(shape, None, False)
        source, fixed, feeds = problem.onnx(), {}, {"x0": problem.x.numpy()}
    model = wgpu_rnn.load(source, fix=fixed, as_declared=True)
    session = wgpu_rnn.Runner(model, "cpu", threads=1).session()
    yield OURS, 1, lambda: session.run(feeds).values()
    peer = onnxruntime.InferenceSession(source, options)
    all_feeds = feeds | {name: np.array(value) for name, value in fixed.items()}
    yield "ONNX Runtime", 1, lambda: peer.run(None, all_feeds)


def check(shape: str, results: list[list[Any]]) -> None:
    for found, expected in zip(results[0], results[1], strict=True):
        found, expected = torch.as_tensor(found), torch.as_tensor(expected)
        if not (found - expected).norm() <= 1e-4 * expected.norm():
            raise SystemExit(f"{shape}: the results differ")


SUITES: dict[str, tuple[Callable[[str], Contenders], str]] = {
    "layers": (layers, f"{CPU_ONLY} {SHAPES}"),
    "changed": (changed, f"{CPU_ONLY} {SHAPES}"),
    "training": (
        training,
        "lstm:32,128,1,32,64 gru:32,128,2,32,64 lstm:200,200,2,20,35",
    ),
    "frames": (
        frames,
        "lstm:1,40,1,1,1 gru:64,64,2,1,1 lstm:128,128,1,1,1 gru:512,512,1,1,1",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3)
    arguments = parser.parse_intermixed_args()
    suite, usual = SUITES[arguments.suite]
    table = Table(suite.__doc__ or "", "seconds")
    for shape in arguments.shapes or usual.split():
        contenders = list(suite(shape))
        check(shape, [call() for _, _, call in contenders])
        for name, threads, call in contenders * arguments.rounds:
            torch.set_num_threads(threads)
            time.sleep(SETTLE_SECONDS)
            seconds = median_seconds(call, arguments.seconds)
            table.keep(shape, name, seconds, str(threads))
        torch.set_num_threads(CORES)
    print("\n".join(table.lines()))


if __name__ == "__main__":
    main()

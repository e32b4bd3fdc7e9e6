"""Times the Python package on the CPU, beside `torch.nn` and ONNX Runtime.

    pip install ./bindings/python -r benches/requirements.txt
    python benches/modules.py layers|training|frames [SHAPE ...]

Both contenders run in this process, with PyTorch's threads alive. Their results are compared first.
They then alternate for some rounds, and each keeps its best round median.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import wgpu_rnn
from peers import CPU_ONLY, SETTLE_SECONDS, SHAPES
from tables import OURS, Table, median_seconds
from torch import Tensor, nn
from wgpu_rnn.torch import convert

# The name of a contender, its threads, and a call that gives what is compared.
Contenders = Iterator[tuple[str, int, Callable[[], Any]]]
CORES = torch.get_num_threads()
VOCABULARY = 65


def build(shape: str) -> tuple[nn.RNNBase, int, int]:
    """The module, the batch size and the steps."""
    cell, sizes, *both = shape.split(":")
    inputs, units, layers, batch, steps = map(int, sizes.split(","))
    module = getattr(nn, cell.upper())(inputs, units, layers, bidirectional=bool(both))
    return module, batch, steps


def each_way(
    model: nn.Module, prepare: Callable[[Any], Callable[[], Any]]
) -> Contenders:
    yield OURS, CORES, prepare(convert(copy.deepcopy(model)))
    for threads in sorted({1, CORES}):
        yield "PyTorch", threads, prepare(copy.deepcopy(model))


def layers(shape: str) -> Contenders:
    """Forward, and backward to the weights. Those change first, as they do in training."""
    module, batch, steps = build(shape)
    x = torch.rand(steps, batch, module.input_size) * 2 - 1

    def prepare(module: nn.Module) -> Callable[[], list[Tensor]]:
        weights = list(module.parameters())
        first_values = [weight.detach().numpy().reshape(-1)[:1] for weight in weights]

        def call() -> list[Tensor]:
            for value in first_values:
                value *= -1
            y, _ = module(x)
            return [y, *torch.autograd.grad(y.sum(), weights)]

        return call

    return each_way(module, prepare)


def training(shape: str) -> Contenders:
    """A step of a character model: embedding, layers, head, loss, clipping and Adam."""
    module, batch, steps = build(shape)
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
    """One call of an ONNX file on one thread, whose state goes on to the next call."""
    module, batch, steps = build(shape)
    x = torch.rand(steps, batch, module.input_size) * 2 - 1
    state = module(x)[1]
    states = [
        0 * it.detach().numpy()
        for it in (state if isinstance(state, tuple) else [state])
    ]
    names = ["h", "c"][: len(states)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(module, (x, state), path, input_names=["x", *names])
        peer = onnxruntime.InferenceSession(path, options)
        model = wgpu_rnn.load(path)
    stream, frame = wgpu_rnn.Runner(model, "cpu", threads=1).stream(batch), x.numpy()
    feeds = {"x": frame, **dict(zip(names, states))}

    def call_peer() -> list[Any]:
        y, *final = peer.run(None, feeds)
        feeds.update(zip(names, final))
        return [y]

    yield OURS, 1, lambda: [stream.run(frame, time_first=True)]
    yield "ONNX Runtime", 1, call_peer


def check(shape: str, results: list[list[Any]]) -> None:
    for found, expected in zip(results[0], results[1], strict=True):
        found, expected = torch.as_tensor(found), torch.as_tensor(expected)
        if not (found - expected).norm() <= 1e-4 * expected.norm():
            raise SystemExit(f"{shape}: the results differ")


SUITES = {
    "layers": (layers, f"{CPU_ONLY} {SHAPES}"),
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

"""Times the cells that `torch.nn` lacks on the CPU, beside the same equations in PyTorch.

PyTorch multiplies the input for all steps at once and then loops over a step function, eager and
compiled. A second table holds each cell against our own plain cell of the same size.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch
from tables import OURS, Table, median_seconds

sys.path.append(str(Path(__file__).parent.parent / "scripts"))
from fixtures.cell_steps import BUILT_IN, Cell, Step, run

SIZES = ["16,32,1,1,1000", "150,150,1,12,90", "256,256,2,32,100"]
PLAIN = {
    "lnlstm": "lstm",
    "lngru": "gru",
    "slstm": "lstm",
    "mingru": "gru",
    "indrnn": "rnn",
}


def time_pytorch(
    cell: Cell, step: Step, size: str, train: bool, seconds: float
) -> float:
    inputs, units, layers, batch, steps = (int(number) for number in size.split(","))
    stack = [
        {
            name: ((torch.rand(shape) * 2 - 1) / units**0.5).requires_grad_(train)
            for name, shape in cell.shapes(width, units).items()
        }
        for width in [inputs] + [units] * (layers - 1)
    ]
    parameters = [array for w in stack for array in w.values()]
    x = torch.rand(steps, batch, inputs) * 2 - 1
    # Like the later states these need gradients, so that one compiled step serves for all.
    initial = tuple(
        torch.zeros(batch, units, requires_grad=train) for _ in range(cell.states)
    )

    def call() -> None:
        y = x
        for w in stack:
            y, _ = run(step, w, y, initial)
        if train:
            torch.autograd.grad(y.sum(), parameters)

    with torch.set_grad_enabled(train):
        call()
        return median_seconds(call, seconds)


def time_ours(shape: str, options: argparse.Namespace) -> float:
    command = [options.binary, "bench", f"--shape={shape}", "--backend=cpu", "--json"]
    command += [f"--seconds={options.seconds}", *["--train"] * options.train]
    return json.loads(subprocess.check_output(command))["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument(
        "sizes", nargs="*", default=SIZES, metavar="INPUTS,HIDDEN,LAYERS,BATCH,STEPS"
    )
    parser.add_argument("--only", default="", help="the cells with this in their name")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.3)
    options = parser.parse_args()

    title = "Forward and backward" if options.train else "Forward"
    peers, plain = Table(title, "seconds"), Table("Against the plain cell", "seconds")
    cores = torch.get_num_threads()
    for size in options.sizes:
        for name, cell in BUILT_IN.items():
            if options.only not in name:
                continue
            shape = f"{name}:{size}"
            # Past a few shapes of one function, PyTorch would silently stop compiling.
            torch.compiler.reset()
            compiled = torch.compile(cell.step, fullgraph=True, dynamic=False)
            steps = {"PyTorch": cell.step, "torch.compile": compiled}
            for _ in range(options.rounds):
                ours = time_ours(shape, options)
                peers.keep(shape, OURS, ours)
                plain.keep(shape, OURS, ours)
                theirs = time_ours(f"{PLAIN[name]}:{size}", options)
                plain.keep(shape, "plain cell", theirs, PLAIN[name])
                for threads in {1, cores}:
                    torch.set_num_threads(threads)
                    for peer, step in steps.items():
                        seconds = time_pytorch(
                            cell, step, size, options.train, options.seconds
                        )
                        peers.keep(shape, peer, seconds, str(threads))
    print("\n".join([*peers.lines(), *plain.lines()]))


if __name__ == "__main__":
    main()

"""Times each layer that is not recurrent on the CPU, beside PyTorch in its own layout.

In training a trained shift comes before the layer, so that its input needs a gradient.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tables import OURS, Table, median_seconds
from torch import Tensor, nn

SIZES = ["1,100,40", "8,300,96", "32,200,256"]


@dataclass
class Layer:
    """A layer as PyTorch computes it, and as the model format records it."""

    function: Callable[[Tensor], Tensor]
    record: dict[str, Any]
    channels_first: bool = False
    sources: int = 1
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.function, nn.Module):
            self.tensors = dict(self.function.named_parameters())


def window(size: int, stride: int, padding: int) -> dict[str, Any]:
    return {"size": size, "stride": stride, "dilation": 1, "padding": [padding] * 2}


def layers(width: int) -> dict[str, Layer]:
    def conv(size: int, stride: int, groups: int) -> Layer:
        module = nn.Conv1d(width, width, size, stride, size // 2, groups=groups)
        record = {"weights": "weight", "bias": "bias", "activation": "linear"}
        shape = {"window": window(size, stride, size // 2), "groups": groups}
        return Layer(module, {"convolution": record | shape}, channels_first=True)

    def norm(module: nn.Module, kind: str, shift: str | None) -> Layer:
        record = {"kind": kind, "epsilon": 1e-5, "scale": "weight", "shift": shift}
        return Layer(module, {"norm": record})

    def pool(module: nn.Module, kind: str) -> Layer:
        record = {"operation": {"pool": [kind, window(3, 2, 1)]}}
        return Layer(module, record, channels_first=True)

    multiply = {"operation": {"arithmetic": "multiply"}}
    return {
        "copy": Layer(torch.clone, {"activation": "linear"}),
        "conv 3": conv(3, 1, 1),
        "conv 5, stride 2": conv(5, 2, 1),
        "conv 3, 4 groups": conv(3, 1, 4),
        "conv 7, depthwise": conv(7, 1, width),
        "max pool": pool(nn.MaxPool1d(3, 2, 1), "max"),
        "mean pool": pool(nn.AvgPool1d(3, 2, 1), "mean"),
        "LayerNorm": norm(nn.LayerNorm(width), "layer", "bias"),
        "RMSNorm": norm(nn.RMSNorm(width, 1e-5), "rms", None),
        "PReLU": Layer(nn.PReLU(width), {"prelu": {"slopes": "weight"}}, True),
        "GELU": Layer(nn.GELU(), {"activation": "gelu"}),
        "Mish": Layer(nn.Mish(), {"activation": "mish"}),
        "multiply": Layer(lambda x: x * x, multiply, sources=2),
        "concat": Layer(
            lambda x: torch.cat([x, x], 2), {"operation": "concat"}, sources=2
        ),
        "reverse": Layer(lambda x: x.flip(1), {"operation": "reverse"}),
        "mean over time": Layer(lambda x: x.mean(1), {"select": "mean"}),
        "max over time": Layer(lambda x: x.amax(1), {"select": "max"}),
        "softmax over time": Layer(
            lambda x: x.softmax(1), {"operation": "softmax_over_time"}
        ),
    }


def save(layer: Layer, width: int, train: bool, path: Path) -> None:
    x, tensors = {"input": 0}, dict(layer.tensors)
    nodes: list[Any] = []
    if train:
        tensors["shift"] = torch.rand(width)
        nodes.append(["a", {"constant": {"values": "shift", "trainable": True}}, []])
        nodes.append(["b", {"operation": {"arithmetic": "add"}}, [x, {"layer": 0}]])
        x = {"layer": 1}
    header = {
        "format_version": 2,
        "inputs": [{"name": "x", "features": width, "has_time": True}],
        "layers": [*nodes, ["layer", layer.record, [x] * layer.sources]],
        "outputs": [["y", {"layer": len(nodes)}]],
        "reversed_output": False,
        "extra": None,
    }
    save_file(tensors, path, {"wgpu_rnn": json.dumps(header)})


def time_pytorch(layer: Layer, size: list[int], train: bool, seconds: float) -> float:
    x, shift = torch.rand(size) * 2 - 1, torch.rand(size[2])
    if layer.channels_first:
        x, shift = x.transpose(1, 2).contiguous(), shift[:, None]
    parameters = [shift.requires_grad_(), *layer.tensors.values()]
    ones = torch.ones_like(layer.function(x))

    def call() -> None:
        if train:
            torch.autograd.grad(layer.function(x + shift), parameters, ones)
        else:
            layer.function(x)

    with torch.set_grad_enabled(train):
        return median_seconds(call, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="BATCH,STEPS,WIDTH")
    parser.add_argument("--only", default="", help="the layers with this in their name")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.05)
    options = parser.parse_args()

    table = Table("Forward and backward" if options.train else "Forward", "seconds")
    cores = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.safetensors")
        for text in options.sizes:
            size = [int(number) for number in text.split(",")]
            command = [options.binary, "bench", path, "--backend=cpu", "--json"]
            command += [f"--batch={size[0]}", f"--steps={size[1]}"]
            command += [f"--seconds={options.seconds}", *["--train"] * options.train]
            for name, layer in layers(size[2]).items():
                if options.only not in name:
                    continue
                save(layer, size[2], options.train, path)
                for _ in range(options.rounds):
                    ours = json.loads(subprocess.check_output(command))
                    table.keep(f"{name} {text}", OURS, ours["seconds"])
                    for threads in {1, cores}:
                        torch.set_num_threads(threads)
                        peer = time_pytorch(layer, size, options.train, options.seconds)
                        table.keep(f"{name} {text}", "PyTorch", peer, str(threads))
    print("\n".join(table.lines()))


if __name__ == "__main__":
    main()

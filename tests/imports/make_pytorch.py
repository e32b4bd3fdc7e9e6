"""Writes pytorch/: what torch.save and safetensors make of small networks, with their outputs.

pip install torch safetensors && python tests/imports/make_pytorch.py
"""

import argparse
import collections
import datetime
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Cases, features, tokens
from safetensors.torch import save_file, save_model
from torch import nn


class Net(nn.Module):
    def __init__(self, rnn: nn.Module, width: int) -> None:
        super().__init__()
        self.rnn = rnn
        self.fc = nn.Linear(width, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc(self.rnn(x)[0])


class Language(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(9, 4)
        self.rnn = nn.GRU(4, 4, batch_first=True)
        self.decoder = nn.Linear(4, 9, bias=False)
        self.decoder.weight = self.embed.weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.decoder(self.rnn(self.embed(x))[0]).log_softmax(-1)


class Settings(dict[str, Any]):
    """A dictionary with a class of its own, like Lightning's hyperparameters."""


class Command:
    """Pickles as a call that would leave a file behind if anything ran it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.mkdir, ("made-by-a-pickle",)


X = torch.from_numpy(features())


def lstm() -> Net:
    return Net(nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), 8)


def containers(cases: Cases) -> None:
    net = lstm()
    state, y = net.state_dict(), net(X).numpy()

    def save(file: str, value: object, layers: str = "rnn,fc", **options: Any) -> None:
        torch.save(value, cases.path(file), **options)
        cases.answer(file, layers, X.numpy(), y)

    save("zip.pt", state)
    save("legacy.pth", state, _use_new_zipfile_serialization=False)
    save("protocol4.pt", state, pickle_protocol=4)
    save(
        "protocol5_legacy.pt",
        state,
        pickle_protocol=5,
        _use_new_zipfile_serialization=False,
    )
    save("parameters.bin", dict(net.named_parameters()))
    save("module.pt", net)
    save(
        "parallel.pth.tar",
        {"model": nn.DataParallel(net).state_dict(), "call": Command()},
    )
    save("list.pt", [state, 3], "0.rnn,0.fc")
    save("namespace.pt", argparse.Namespace(weights=state))

    other = lstm()
    optimizer = torch.optim.Adam(other.fc.parameters())
    with torch.enable_grad():
        other(X).sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": 3,
        "big": 2**80,
        "state_dict": collections.OrderedDict(
            (f"net.{k}", v) for k, v in state.items()
        ),
        "optimizer_states": [optimizer.state_dict()],
        "hyper_parameters": Settings(
            rate=0.1, names={"a", "b"}, folder=Path("runs"), raw=b"\xff"
        ),
        "callbacks": {Settings: {"best": torch.tensor(0.5), "score": np.float64(0.25)}},
        "more": [
            np.arange(3),
            torch.float16,
            torch.device("cpu"),
            datetime.date(2024, 1, 1),
        ],
        "counts": collections.defaultdict(list, a=[1]),
        "sparse": torch.eye(2).to_sparse(),
    }
    checkpoint["self"] = checkpoint
    save("lightning.ckpt", checkpoint)
    save("two_models.pt", {"a": other.state_dict(), "b": state}, "b.rnn,b.fc")
    cases.refusal("two_models.pt", "rnn,fc", "a.rnn, b.rnn")

    # cuDNN keeps all of a layer's weights in one storage; here they are transposed in it too.
    flat = torch.cat([value.t().flatten() for value in state.values()])
    parts = flat.split([value.numel() for value in state.values()])
    pairs = zip(state.items(), parts, strict=True)
    views = {key: part.view(value.t().shape).t() for (key, value), part in pairs}
    tag = torch.serialization.location_tag
    torch.serialization.location_tag = lambda storage: "cuda:0"
    save("cuda_views.pt", views)
    save("cuda_views_legacy.pt", views, _use_new_zipfile_serialization=False)
    torch.serialization.location_tag = tag

    with (
        zipfile.ZipFile(cases.path("zip.pt")) as source,
        zipfile.ZipFile(cases.path("deflated.pt"), "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    cases.answer("deflated.pt", "rnn,fc", X.numpy(), y)
    cases.refusal("zip.pt", None, "--layers rnn,fc")
    cases.refusal("zip.pt", "lstm,fc", "no layer `lstm`")
    cases.refusal("zip.pt", "fc,rnn", "input features of `rnn`")
    cases.answer(
        "zip.pt", "rnn,@last,fc:softmax", X.numpy(), net(X)[:, -1].softmax(-1).numpy()
    )
    final = torch.cat(list(net.rnn(X)[1][0][-2:]), -1)
    cases.answer("zip.pt", " rnn , @final , fc ", X.numpy(), net.fc(final).numpy())


def number_types(cases: Cases) -> None:
    for name, dtype in [
        ("f16", torch.float16),
        ("bf16", torch.bfloat16),
        ("f64", torch.float64),
    ]:
        net = Net(nn.GRU(3, 4, batch_first=True), 4).to(dtype)
        torch.save(net.state_dict(), cases.path(f"{name}.pt"))
        save_file(net.state_dict(), cases.path(f"{name}.safetensors"))
        for extension in ["pt", "safetensors"]:
            cases.answer(
                f"{name}.{extension}", "rnn,fc", X.numpy(), net.float()(X).numpy()
            )


def modules(cases: Cases) -> None:
    def save(file: str, module: nn.Module, layers: str, y: torch.Tensor) -> None:
        save_file(module.state_dict(), cases.path(file))
        cases.answer(file, layers, X.numpy(), y.numpy())

    net = Net(nn.RNN(3, 4, 2, nonlinearity="relu", bias=False, batch_first=True), 4)
    save("relu.safetensors", net, "rnn:relu,fc", net(X))
    cases.refusal("relu.safetensors", "rnn,fc", "`rnn:relu`")
    cases.refusal("relu.safetensors", "rnn:relu:sigmoid", "has no gates")
    torch.save(net, cases.path("relu_module.pt"))
    cases.answer("relu_module.pt", "rnn,fc", X.numpy(), net(X).numpy())
    cases.refusal("relu_module.pt", "rnn:tanh,fc", "records relu")
    net = Net(nn.LSTM(3, 5, 2, proj_size=2, batch_first=True, bidirectional=True), 4)
    save("projected.safetensors", net, "rnn,fc", net(X))
    bare = nn.LSTM(3, 2, 11, batch_first=True)
    save("bare.safetensors", bare, "lstm", bare(X)[0])

    cells = nn.ModuleList(
        [
            nn.Linear(3, 2, bias=False),
            nn.RNNCell(2, 3),
            nn.GRUCell(3, 4),
            nn.LSTMCell(4, 2),
        ]
    )
    a, b, c, steps = None, None, None, []
    for x in X.unbind(1):
        a = cells[1](cells[0](x), a)
        b = cells[2](a, b)
        c = cells[3](b, c)
        steps.append(c[0])
    save("cells.safetensors", cells, "0:linear,1:tanh,2,3", torch.stack(steps, 1))

    language = Language()
    save_model(language, cases.path("tied.safetensors"))
    torch.save(language.state_dict(), cases.path("tied.pt"))
    y = language(torch.from_numpy(tokens())).numpy()
    for file in ["tied.safetensors", "tied.pt"]:
        cases.answer(file, "embed,rnn,decoder:log_softmax", tokens(), y)


def refusals(cases: Cases) -> None:
    net = lstm()
    nn.utils.parametrizations.weight_norm(net.rnn, "weight_ih_l1")
    net.norm = nn.LayerNorm(8)
    torch.save(net.state_dict(), cases.path("weight_norm.pt"))
    cases.refusal("weight_norm.pt", "rnn,fc", "parametrizations.weight_ih_l1")
    cases.refusal("weight_norm.pt", "norm,fc", "write norm:layer_norm")
    state = {
        key: value.to(torch.int8) for key, value in nn.Linear(2, 2).state_dict().items()
    }
    torch.save(state, cases.path("integers.pt"))
    cases.refusal("integers.pt", "root", "f16, bf16, f32 or f64")
    torch.save(Command(), cases.path("call.pt"))
    cases.refusal("call.pt", None, "state_dict()")
    with zipfile.ZipFile(cases.path("other.zip"), "w") as archive:
        archive.writestr("notes.txt", b"")
    cases.refusal("other.zip", None, "not from torch.save")


class Linear(nn.Linear):
    """Has PyTorch's name and tensors, and another result."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 2 * super().forward(x)


def double(_module: nn.Module, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
    return 2 * output


def pickled(cases: Cases) -> None:
    """Each refusal would be a wrong answer if only the module's tensors were read."""
    parts: dict[str, Any] = {
        "bounded": nn.Embedding(9, 3, max_norm=0.5),
        "padded": nn.Embedding(9, 3, padding_idx=1, sparse=True),
        "drop": nn.Dropout(),
        "bag": nn.EmbeddingBag(9, 3),
        "own": Linear(3, 2),
        "hooked": nn.Linear(3, 2),
        "marked": nn.GRU(3, 2),
    }
    parts["hooked"].register_forward_hook(double)
    parts["marked"].temperature = 2.0
    y = parts["padded"](torch.from_numpy(tokens())).numpy()
    # The legacy format would hold the source and the path of each module's class.
    torch.serialization.get_source_lines_and_file = lambda *_: ([], 0, "")
    for file, is_zip in [("attributes.pt", True), ("attributes_legacy.pt", False)]:
        options = {"_use_new_zipfile_serialization": is_zip}
        torch.save(nn.ModuleDict(parts), cases.path(file), **options)
        cases.answer(file, "padded,drop", tokens(), y)
        for name, words in [
            ("bounded", "its `max_norm`"),
            ("bag", "a list has no nn.EmbeddingBag"),
            ("own", "only its own code"),
            ("hooked", "its `_forward_hooks`"),
            ("marked", "its `temperature`"),
        ]:
            cases.refusal(file, name, f"`{name}` cannot be taken: {words}")

    negated = torch.ones(2, 3, dtype=torch.complex64).conj().imag
    torch.save({"fc.weight": negated}, cases.path("negated.pt"))
    cases.refusal("negated.pt", "fc:linear", "negated")

    small = torch.ao.quantization.quantize_dynamic(lstm(), {nn.LSTM, nn.Linear})
    torch.save(small.state_dict(), cases.path("quantised.pt"))
    torch.save(small, cases.path("quantised_module.pt"))
    for file in ["quantised.pt", "quantised_module.pt"]:
        cases.refusal(file, None, "the checkpoint is quantised")
        for name in ["rnn", "fc"]:
            cases.refusal(file, name, f"`{name}` cannot be taken: it is quantised")


def listings(cases: Cases) -> None:
    """State dicts for which a list of the layers that fit would run and be wrong."""

    def save(name: str, **parts: nn.Module) -> None:
        modules = nn.ModuleDict({"rnn": nn.LSTM(3, 4), **parts})
        save_file(modules.state_dict(), cases.path(f"{name}.safetensors"))

    save("with_norm", norm=nn.LayerNorm(4), fc=nn.Linear(4, 2))
    save("two_linears", hidden=nn.Linear(4, 5), fc=nn.Linear(5, 2))
    save("after_relu", head=nn.Sequential(nn.ReLU(), nn.Linear(4, 2)))
    save("two_recurrent", decoder=nn.LSTM(4, 4))
    save("either_side", rnn=nn.LSTM(4, 4), fc=nn.Linear(4, 4))
    save("tagger", embed=nn.Embedding(9, 3), fc=nn.Linear(4, 2))
    net = lstm()
    net.act = nn.ReLU()
    torch.save(net, cases.path("with_relu.pt"))

    net = lstm()
    optimizer = torch.optim.Adam(net.fc.parameters())
    with torch.enable_grad():
        net(X).sum().backward()
    optimizer.step()
    checkpoint = {"model": net.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(checkpoint, cases.path("with_optimizer.pt"))


def checkpoints(cases: Cases) -> None:
    """A lone number is a note beside a state dict, and part of the network within one."""
    net, loss = lstm(), torch.tensor(0.5)
    checkpoint = {"model": net.state_dict(), "loss": loss, "history": [loss, loss]}
    torch.save(checkpoint, cases.path("with_loss.pt"))
    net.temperature = nn.Parameter(torch.tensor(2.0))
    checkpoint = {"model": net.state_dict(), "loss": loss}
    torch.save(checkpoint, cases.path("with_temperature.pt"))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases = Cases("pytorch")
    for add in [containers, number_types, modules, refusals, pickled, listings]:
        add(cases)
    checkpoints(cases)
    cases.write()


if __name__ == "__main__":
    main()

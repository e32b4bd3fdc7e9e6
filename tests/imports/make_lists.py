"""Writes lists/: convolutions, norms and layers without weights, as layer lists state them.

pip install torch safetensors && python tests/imports/make_lists.py
"""

from collections.abc import Callable

import torch
from cases import Cases, features
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[Tensor], Tensor]

STEPS = 11
X = torch.from_numpy(features(batch=2, steps=STEPS, width=4))
FILE = "layers.safetensors"


def network() -> nn.ModuleDict:
    net = nn.ModuleDict(
        {
            "rnn": nn.GRU(4, 4, batch_first=True),
            "fc": nn.Linear(4, 2),
            "flat": nn.Linear(4 * STEPS, 2),
            "conv": nn.Conv1d(4, 4, 3),
            "strided": nn.Conv1d(4, 4, 3, stride=2, padding=1, bias=False),
            "even": nn.Conv1d(4, 4, 4, dilation=3, padding="same"),
            "dilated": nn.Conv1d(4, 4, 2, dilation=4),
            "grouped": nn.Conv1d(4, 6, 3, groups=2),
            "depthwise": nn.Conv1d(4, 4, 3, groups=4),
            "norm": nn.LayerNorm(4),
            "unbiased": nn.LayerNorm(4, eps=0.1, bias=False),
            "rms": nn.RMSNorm(4),
            "loose_rms": nn.RMSNorm(4, eps=0.1),
            "act": nn.PReLU(4),
            "shared": nn.PReLU(),
            "bn": nn.BatchNorm1d(4),
            "plain_bn": nn.BatchNorm1d(4, eps=0.1, affine=False),
            "image": nn.Conv2d(1, 1, 2),
        }
    )
    for parameter in net.parameters():
        parameter.uniform_(-1, 1)
    for name in ["bn", "plain_bn"]:
        net[name].running_mean.uniform_(-1, 1)
        net[name].running_var.uniform_(0.5, 2)
    # A variance near the default epsilon, so that any other epsilon shows.
    net.bn.running_var[0] = 1e-5
    net.bn.weight[0] = 0.01
    return net.eval()


def over_time(module: Step) -> Step:
    """For a module that takes [batch, features, time]."""
    return lambda x: module(x.mT).mT


def pad(before: int, after: int) -> Step:
    return lambda x: functional.pad(x, (0, 0, before, after))


def answer(cases: Cases, layers: str, *steps: Step, x: Tensor = X) -> None:
    y = x
    for step in steps:
        y = step(y)
    cases.answer(FILE, layers, x.numpy(), y.numpy())


def weightless(cases: Cases, net: nn.ModuleDict) -> None:
    entries: dict[str, Step] = {
        "@first": lambda y: y[:, 0],
        "@step=3": lambda y: y[:, 3],
        "@step=-2": lambda y: y[:, -2],
        "@mean": lambda y: y.mean(1),
        "@max": lambda y: y.amax(1),
        "@sum": lambda y: y.sum(1),
        "@reverse": lambda y: y.flip(1),
        "@max_pool=2": over_time(nn.MaxPool1d(2)),
        "@max_pool=3:stride=2:padding=1:dilation=2": over_time(
            nn.MaxPool1d(3, 2, 1, 2)
        ),
        "@mean_pool=3": over_time(nn.AvgPool1d(3)),
        "@mean_pool=3:stride=1:same": over_time(nn.AvgPool1d(3, 1, 1)),
        "@gelu": nn.GELU(),
        "@leaky_relu=0.1": nn.LeakyReLU(0.1),
        "@clip=0=0.25": nn.Hardtanh(0, 0.25),
        "@softmax": nn.Softmax(-1),
        "@layer_norm": nn.LayerNorm(4, elementwise_affine=False),
        "@rms_norm:epsilon=0.1": nn.RMSNorm(4, 0.1, elementwise_affine=False),
    }
    for entry, step in entries.items():
        answer(cases, f"rnn,{entry},fc", lambda x: net.rnn(x)[0], step, net.fc)
    answer(
        cases,
        f"norm:layer_norm,@flatten={STEPS},flat",
        net.norm,
        nn.Flatten(),
        net.flat,
    )


def convolutions(cases: Cases, net: nn.ModuleDict) -> None:
    conv, dilated = over_time(net.conv), over_time(net.dilated)
    answer(cases, "conv", conv)
    answer(cases, "conv:padding=2=1:tanh", pad(2, 1), conv, torch.tanh)
    answer(cases, "strided:relu:stride=2:padding=1", over_time(net.strided), torch.relu)
    answer(cases, "even:same:dilation=3", over_time(net.even))
    answer(cases, "dilated:causal:dilation=4", pad(4, 0), dilated)
    answer(cases, "grouped:groups=2", over_time(net.grouped))
    for name in ["grouped", "depthwise"]:
        answer(cases, f"conv,@relu,{name}", conv, torch.relu, over_time(net[name]))


def norms(cases: Cases, net: nn.ModuleDict) -> None:
    # At these scales a default epsilon decides the result.
    answer(cases, "norm:layer_norm", net.norm, x=X * 3e-3)
    answer(cases, "rms:rms_norm", net.rms, x=X * 3e-4)
    answer(cases, "unbiased:layer_norm:epsilon=0.1", net.unbiased)
    answer(cases, "loose_rms:epsilon=1e-1:rms_norm", net.loose_rms)
    answer(cases, "act:prelu", over_time(net.act))
    answer(cases, "shared:prelu,fc", net.shared, net.fc)
    answer(cases, "bn", over_time(net.bn))
    answer(cases, "plain_bn:batch_norm:epsilon=0.1", over_time(net.plain_bn))


def whole(cases: Cases, net: nn.ModuleDict) -> None:
    """A padded batch gives what each row gives alone, from both containers."""
    front = nn.Sequential(net.strided, net.bn, net.act, nn.MaxPool1d(2))

    def forward(x: Tensor) -> Tensor:
        return net.fc(net.norm(net.rnn(front(x.mT).mT)[0]).mean(1))

    lengths = [STEPS, 7]
    y = torch.cat([forward(X[row, None, :n]) for row, n in enumerate(lengths)])
    layers = "strided:stride=2:padding=1,bn,act:prelu,@max_pool=2,rnn,norm:layer_norm,@mean,fc"
    for file in [FILE, "layers.pt"]:
        cases.answer(file, layers, X.numpy(), y.numpy(), lengths)


def refusals(cases: Cases) -> None:
    for layers, words in [
        ("norm", "write norm:layer_norm, unless it is a GroupNorm"),
        ("rms", "write rms:layer_norm, rms:rms_norm or rms:prelu"),
        ("norm:rms_norm", "`norm` does not have the tensors of a `rms_norm`"),
        ("norm:prelu", "`norm` does not have the tensors of a `prelu`"),
        ("rms:batch_norm", "`rms` does not have the tensors of a `batch_norm`"),
        ("image", "`image` cannot be taken: its weight has more axes than a Conv1d's"),
        ("bn:layer_norm", "`layer_norm` does not apply to `bn` (batch_norm)"),
        ("bn:relu", "`bn` takes no activation; write `@relu`"),
        ("norm:layer_norm:same", "`same` does not apply to `norm`"),
        ("act:prelu:epsilon=1", "`epsilon` does not apply to `act`"),
        ("conv:epsilon=1", "`epsilon` does not apply to `conv`"),
        ("conv:prelu", "`prelu` does not apply to `conv`"),
        ("fc:stride=2", "`stride` does not apply to `fc`"),
        ("rnn:dilation=2", "`dilation` does not apply to `rnn`"),
        ("rnn,@last:padding=1", "`padding` does not apply to `@last`"),
        ("rnn,@max_pool=2:groups=2", "`groups` does not apply to `@max_pool=2`"),
        ("rnn,@mean:relu", "`@mean` takes no activation"),
        ("conv:relu:tanh", "`conv` has no gates"),
        ("conv:stride=2:same", "`same` needs a stride of 1"),
        ("conv:same:causal", "`causal` sets what its entry has already set"),
        ("conv:stride=1:stride=2", "`stride=2` sets what its entry has already set"),
        ("conv:strides=2", "The options are stride=N"),
        ("conv:stride=0", "`stride=0` in the layer list must be `stride=N`"),
        ("conv:padding=-1", "`padding=-1` in the layer list must be"),
        ("conv:same=1", "`same=1` in the layer list must be"),
        ("bn:epsilon=nan", "`epsilon=nan` in the layer list must be"),
        (f"conv:dilation={2**64 - 1}:causal", "the window of `conv`"),
        (f"conv:groups={2**64 - 1}", "the width of `input`"),
        ("conv:groups=3", "do not divide into 3 groups"),
        ("conv,grouped:groups=1", "input features of `grouped`"),
        ("fc,conv", "input features of `conv`"),
        ("rnn,@max_pool", "must be `@max_pool=N`"),
        ("rnn,@flatten=0", "must be `@flatten=N`"),
        ("rnn,@step=x", "must be `@step=N`"),
        ("rnn,@mean=2", "the entries without weights are"),
        ("rnn,@clip=6=0", "the minimum first"),
        ("rnn,@mean,@last", "layer `@last`: it needs a sequence"),
        ("rnn,@last,@mean", "layer `@mean`: it needs a sequence"),
    ]:
        cases.refusal(FILE, layers, words)

    pickled = nn.ModuleDict({"conv": nn.Conv1d(1, 1, 2, stride=2), "act": nn.ReLU()})
    torch.save(pickled, cases.path("module.pt"))
    cases.refusal(
        "module.pt", "conv", "pickled nn.Conv1d are not read; save the state_dict()"
    )
    cases.refusal("module.pt", "act", "an @ entry may stand for it")


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases, net = Cases("lists"), network()
    save_file(net.state_dict(), cases.path(FILE))
    torch.save(net.state_dict(), cases.path("layers.pt"))
    for add in [weightless, convolutions, norms, whole]:
        add(cases, net)
    refusals(cases)
    cases.write()


if __name__ == "__main__":
    main()

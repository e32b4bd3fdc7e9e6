"""Writes pytorch_graphs/: small models as tutorials write them, through both of PyTorch's
exporters. It needs what make_onnx.py needs: python tests/imports/make_pytorch_graphs.py
"""

import math
from typing import Any

import torch
from cases import Cases
from graphs import record
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.manual_seed(0)
FIRST: dict[str, Any] = {"batch_first": True}
BOTH: dict[str, Any] = {"batch_first": True, "bidirectional": True}


def series(*shape: int) -> Tensor:
    return torch.randn(shape or (3, 8, 4))


def lengths() -> Tensor:
    return torch.tensor([5, 8, 2])


def words() -> Tensor:
    return torch.randint(1, 9, (3, 8)) * (torch.arange(8) < lengths()[:, None])


class CharModel(nn.Module):
    """Folds the steps into the batch, and passes its state in and out."""

    example = (words(), series(2, 3, 5), series(2, 3, 5))

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.fc = nn.Embedding(9, 4), nn.Linear(5, 9)
        self.lstm = nn.LSTM(4, 5, 2, **FIRST)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> Any:
        y, state = self.lstm(self.embed(x), (h, c))
        return F.log_softmax(self.fc(y.contiguous().view(-1, 5)), dim=1), *state


class Sentiment(nn.Module):
    """Time-first, packed, and read from both directions' final states."""

    example = (words().T.contiguous(), lengths())

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.fc = nn.Embedding(9, 4), nn.Linear(6, 1)
        self.lstm = nn.LSTM(4, 3, 2, bidirectional=True)

    def forward(self, text: Tensor, lengths: Tensor) -> Tensor:
        rows = pack_padded_sequence(self.embed(text), lengths, enforce_sorted=False)
        h = self.lstm(rows)[1][0]
        return self.fc(torch.cat((h[-2], h[-1]), dim=1)).squeeze(1)


class PackedResidual(nn.Module):
    """Reads its input at padded steps too."""

    example = (series(), lengths())

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.gru = nn.Conv1d(4, 4, 3, padding=1), nn.GRU(4, 2, **BOTH)

    def forward(self, x: Tensor, lengths: Tensor) -> Any:
        z = self.conv(x.transpose(1, 2)).transpose(1, 2)
        rows = pack_padded_sequence(z, lengths, True, enforce_sorted=False)
        y = pad_packed_sequence(self.gru(rows)[0], True, total_length=x.size(1))[0]
        return x + y, y.sum(1) / lengths[:, None]


class MaskedAttention(nn.Module):
    example = (words(),)

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(9, 4), nn.GRU(4, 3, **BOTH)
        self.query, self.fc = nn.Parameter(series(6)), nn.Linear(6, 2)

    def forward(self, x: Tensor) -> Any:
        y = self.gru(self.embed(x))[0]
        scores = (torch.tanh(y) @ self.query).masked_fill(x == 0, -math.inf)
        shares = F.softmax(scores, dim=1)
        return self.fc(torch.bmm(shares.unsqueeze(1), y).squeeze(1)), shares


class MaskedPools(nn.Module):
    example = (series(), lengths())

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.fc = nn.LSTM(4, 5, **FIRST), nn.Linear(15, 2)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        y = self.lstm(x)[0]
        mask = (torch.arange(x.size(1))[None, :] < lengths[:, None]).unsqueeze(-1)
        mean = (y * mask).sum(1) / mask.sum(1).clamp(min=1)
        largest = y.masked_fill(~mask, -1e9).max(1).values
        last = y[torch.arange(x.size(0)), lengths - 1]
        return self.fc(torch.cat([mean, largest, last], 1))


class ConcatPools(nn.Module):
    example = (words(), (words() > 0).long())

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(9, 4), nn.GRU(4, 3, **BOTH)
        self.norm, self.fc = nn.BatchNorm1d(18), nn.Linear(18, 2)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y, h = self.gru(self.embed(x) * mask[..., None])
        pools = [
            F.adaptive_avg_pool1d(y.permute(0, 2, 1), 1).flatten(1),
            y.amax(1),
            h.transpose(0, 1).reshape(x.size(0), -1),
        ]
        return self.fc(self.norm(torch.cat(pools, 1)))


class DotDecoder(nn.Module):
    """One step of a decoder that attends to the encoder's steps."""

    example = (torch.tensor([[3], [1], [4]]), series(1, 3, 5), series(3, 8, 5))

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(9, 4), nn.GRU(9, 5, **FIRST)
        self.wa, self.ua, self.va = nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 1)
        self.out = nn.Linear(5, 9)

    def forward(self, token: Tensor, h: Tensor, keys: Tensor) -> Any:
        query = h.permute(1, 0, 2)
        scores = self.va(torch.tanh(self.wa(query) + self.ua(keys))).squeeze(2)
        scores = scores.unsqueeze(1) + query @ keys.transpose(1, 2) / math.sqrt(5)
        context = torch.bmm(F.softmax(scores, dim=-1), keys)
        y, h = self.gru(torch.cat((self.embed(token), context), dim=2), h)
        return self.out(y), h


class Autoencoder(nn.Module):
    example = (series(),)

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.LSTM(4, 3, **FIRST), nn.LSTM(3, 5, **FIRST)
        self.out = nn.Linear(5, 4)

    def forward(self, x: Tensor) -> Any:
        code = self.encoder(x)[1][0][-1]
        y = self.out(self.decoder(code.unsqueeze(1).repeat(1, x.size(1), 1))[0])
        return y.flip(1), ((y - x) ** 2).mean(dim=(1, 2))


class Forecaster(nn.Module):
    """Normalises each window, and gives several steps ahead."""

    example = (series(), series(3, 2))

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(6, 3, **FIRST), nn.Linear(24, 8)
        self.trend = nn.Linear(8, 2)

    def forward(self, x: Tensor, static: Tensor) -> Tensor:
        mean = x.mean(1, keepdim=True)
        spread = torch.sqrt(((x - mean) ** 2).mean(1, keepdim=True) + 1e-5)
        known = static[:, None].expand(-1, x.size(1), -1)
        y = self.gru(torch.cat([(x - mean) / spread, known], -1))[0]
        ahead = self.head(y.flatten(1)).view(-1, 2, 4)
        return ahead * spread + mean + self.trend(x.transpose(1, 2)).transpose(1, 2)


class Activity(nn.Module):
    """A recurrent branch beside a convolutional one with squeeze-and-excitation."""

    example = (series(3, 4, 16),)

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(4, 6, 4, padding="same"),
            nn.PReLU(6),
            nn.BatchNorm1d(6),
            nn.AvgPool1d(2),
            nn.Conv1d(6, 6, 3, padding=1, padding_mode="reflect", groups=2),
            nn.Hardswish(),
            nn.MaxPool1d(3, 2, ceil_mode=True),
            nn.Conv1d(6, 6, 3, padding=2, padding_mode="replicate"),
            nn.ReLU6(),
        )
        self.gate, self.lstm = nn.Linear(6, 6), nn.LSTM(4, 3, **FIRST)
        self.fc = nn.Linear(39, 5)

    def forward(self, x: Tensor) -> Tensor:
        z = self.front(x)
        z = z * self.gate(z.mean(2)).sigmoid().unsqueeze(2)
        y = self.lstm(x.permute(0, 2, 1))[0][:, -1]
        return self.fc(torch.cat([z.flatten(1), y], 1))


class TextConvolutions(nn.Module):
    """2-D convolutions, each as wide as its input."""

    example = (words(),)

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(9, 4), nn.GRU(3, 2, **FIRST)
        self.wide, self.flat = nn.Conv2d(1, 3, (3, 4)), nn.Conv2d(4, 3, (1, 2))

    def forward(self, x: Tensor) -> Tensor:
        e = self.embed(x)
        a = F.relu(self.wide(e.unsqueeze(1))).squeeze(3)
        b = F.max_pool2d(self.flat(e.transpose(1, 2).unsqueeze(2)), (1, 2)).squeeze(2)
        y = self.gru(b.transpose(1, 2))[0][:, -1]
        return torch.cat([F.max_pool1d(a, 6).squeeze(2), y], 1)


class Temporal(nn.Module):
    """Causal convolutions that pad both ends and cut the last steps off."""

    example = (series(3, 4, 8),)

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(4, 8, 2, padding=2, dilation=2)
        self.skip, self.gru = nn.Conv1d(4, 4, 1), nn.GRU(4, 3, **FIRST)

    def forward(self, x: Tensor) -> Tensor:
        z = F.glu(self.conv(x)[:, :, :-2].contiguous(), dim=1) + self.skip(x)
        return self.gru(F.mish(z).transpose(1, 2))[0].transpose(1, 2)


class SpelledOut(nn.Module):
    """At opset 13 the exporter writes each of these as several nodes."""

    example = (series(),)

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.norm = nn.GRU(4, 4, **FIRST), nn.LayerNorm(4)
        self.scale = nn.Parameter(series(4))

    def forward(self, x: Tensor) -> Any:
        y = F.gelu(self.norm(self.gru(x)[0] + x))
        y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scale
        y = F.gelu(y, approximate="tanh") + F.selu(y) + F.softplus(-y) + F.celu(y)
        return F.normalize(y[:, -1]), torch.stack([y[..., 0], y[..., 2].abs()], -1)


class Denoiser(nn.Module):
    """One frame a call, with a cache for its convolution."""

    example = (series(1, 1, 6), series(1, 6, 2), series(2, 1, 5))

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.gru = nn.Conv1d(6, 4, 3), nn.GRU(4, 5, 2, **FIRST)
        self.gains = nn.Linear(5, 6)

    def forward(self, frame: Tensor, cache: Tensor, h: Tensor) -> Any:
        window = torch.cat([cache, torch.log(frame**2 + 1).transpose(1, 2)], 2)
        y, h = self.gru(self.conv(window).transpose(1, 2), h)
        return frame * self.gains(y).sigmoid(), window[:, :, 1:], h


class Agent(nn.Module):
    example = (series(3, 4), torch.tensor([1, 0, 2]), series(3, 5), series(3, 1).sign())

    def __init__(self) -> None:
        super().__init__()
        self.action, self.cell = nn.Embedding(3, 2), nn.GRUCell(6, 5)
        self.mean, self.value = nn.Linear(5, 2), nn.Linear(5, 1)
        self.log_spread = nn.Parameter(series(2))

    def forward(self, seen: Tensor, action: Tensor, h: Tensor, alive: Tensor) -> Any:
        h = self.cell(torch.cat([seen.clamp(-1, 1), self.action(action)], 1), h * alive)
        mean = self.mean(h)
        return mean.tanh(), self.log_spread.exp().expand_as(mean), self.value(h), h


class Detector(nn.Module):
    """One frame of samples a call, with an LSTMCell's two states in one array."""

    example = (series(3, 8), series(2, 3, 5))

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.cell = nn.Conv1d(1, 4, 6, stride=4), nn.LSTMCell(4, 5)

    def forward(self, x: Tensor, state: Tensor) -> Any:
        y = self.conv(F.pad(x[:, None], (0, 2), "reflect"))[:, :, 0]
        h, c = self.cell(y, (state[0], state[1]))
        return h.sum(1, keepdim=True), torch.stack([h, c])


class Frames(nn.Module):
    """Convolves each frame as a row of a batch, and then runs over the frames."""

    example = (series(8, 10), series(1, 1, 5))

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv1d(1, 4, 4, stride=4)
        self.second = nn.Conv1d(4, 2, 3, stride=3, padding=1)
        self.gru = nn.GRU(2, 5)

    def forward(self, x: Tensor, h: Tensor) -> Any:
        y = self.second(self.first(F.pad(x[:, None], (2, 2), "reflect")).relu())
        return self.gru(y.transpose(1, 2), h)


class Widths(nn.Module):
    """Pads each convolution back to the length, and writes out a dense layer for each step."""

    example = (words(),)

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.fc = nn.Embedding(9, 4), nn.Linear(6, 1)
        self.convs = nn.ModuleList(nn.Conv1d(4, 2, size) for size in (2, 5))

    def forward(self, x: Tensor) -> Any:
        y = self.embed(x).transpose(1, 2)
        a, b = (F.pad(conv(y), (0, conv.kernel_size[0] - 1)) for conv in self.convs)
        steps = torch.cat([torch.maximum(a, b), y], 1).unbind(2)
        return torch.stack([self.fc(step) for step in steps], 1)


class OneRow(nn.Module):
    """Sorts its one row by length."""

    example = (series(1, 8, 4), torch.tensor([8]))

    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(4, 5, **FIRST)

    def forward(self, x: Tensor, sizes: Tensor) -> Any:
        order = (-sizes).sort()[1]
        rows = pack_padded_sequence(x[order], sizes, batch_first=True)
        y = pad_packed_sequence(self.gru(rows)[0], batch_first=True)[0]
        return y[order.sort()[1]]


class Verifier(nn.Module):
    """Branches on its own score, once each way."""

    example = (series(1, 4),)

    def __init__(self) -> None:
        super().__init__()
        self.fc = nn.Linear(4, 1)

    def forward(self, x: Tensor) -> Any:
        score = self.fc(x)
        return [
            torch.cond(it.sum() > 0, lambda y: y.tanh(), lambda y: y * 2, (it,))
            for it in (score, -score)
        ]


class NeedsLength(nn.Module):
    """Joins steps, so that it loads only with an example of its input."""

    example = (series(),)

    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(4, 5, **FIRST)

    def forward(self, x: Tensor) -> Any:
        return self.gru(torch.cat([x[:, 1:3].flip(1), x], 1))[0]


PACKED = [Sentiment, PackedResidual]
OTHERS = [CharModel, MaskedAttention, MaskedPools, ConcatPools, DotDecoder, Autoencoder]
OTHERS += [
    Forecaster,
    Activity,
    TextConvolutions,
    Temporal,
    SpelledOut,
    Denoiser,
    Agent,
]


def write(cases: Cases, kind: Any, ending: str, **options: Any) -> None:
    net = kind().eval()
    for name, values in net.state_dict().items():
        if "norm" in name or "running" in name:
            values.copy_(torch.rand(values.shape) + 0.5)
    name = "".join(f"_{c.lower()}" if c.isupper() else c for c in kind.__name__)
    path = cases.path(f"{name[1:]}_{ending}.onnx")
    options = {"dynamo": False, "external_data": False, "verbose": False, **options}
    torch.onnx.export(net, kind.example, path, **options)
    record(path, [x.numpy() for x in kind.example])


def open_axes(kind: Any) -> dict[str, Any]:
    """Leaves open every axis whose size is the examples' batch size or length."""
    names = {3: "batch", 8: "time"}
    axes = {
        f"x{index}": {
            axis: names[size] for axis, size in enumerate(x.shape) if size in names
        }
        for index, x in enumerate(kind.example)
    }
    return {"input_names": list(axes), "dynamic_axes": axes}


def main() -> None:
    torch.set_grad_enabled(False)
    cases = Cases("pytorch_graphs")
    for kind in [*PACKED, *OTHERS]:
        write(cases, kind, "open", opset_version=13, **open_axes(kind))
    for kind in OTHERS:
        write(cases, kind, "dynamo", dynamo=True)
    for kind in [Detector, Frames, OneRow, NeedsLength]:
        write(cases, kind, "open", opset_version=13, **open_axes(kind))
    write(cases, Widths, "fixed")
    write(cases, Verifier, "dynamo", dynamo=True)


if __name__ == "__main__":
    main()

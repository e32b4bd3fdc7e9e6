"""The cells that `torch.nn` lacks, with the arguments and the naming of its modules."""

import torch
from torch import Tensor, nn

from ._recurrent import Recurrent, check_backend

_NAMES = {
    "input_weights": "weight_ih",
    "recurrent_weights": "weight_hh",
    "input_bias": "bias_ih",
    "recurrent_bias": "bias_hh",
    "vectors": "vectors",
}


class _Cell(Recurrent):
    _has_bias = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool | None = None,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        heads: int = 1,
        backend: str = "cpu",
    ) -> None:
        super().__init__()
        if min(input_size, hidden_size, num_layers, heads) < 1:
            raise ValueError(
                "input_size, hidden_size, num_layers and heads must be at least 1"
            )
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.num_layers, self.heads = num_layers, heads
        self.bias = self._has_bias if bias is None else bias
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout, self.backend = dropout, check_backend(backend)
        weights = self._draw()
        self._flat_weights_names = list(weights)
        for name, values in weights.items():
            self.register_parameter(name, nn.Parameter(values.clone()))

    def reset_parameters(self) -> None:
        with torch.no_grad():
            for name, values in self._draw().items():
                getattr(self, name).copy_(values)

    def extra_repr(self) -> str:
        options = "num_layers bias batch_first dropout bidirectional heads backend"
        stated = (f"{name}={getattr(self, name)!r}" for name in options.split())
        return f"{self.input_size}, {self.hidden_size}, {', '.join(stated)}"

    def _draw(self) -> dict[str, Tensor]:
        """The Rust builder's initial weights, for a seed from PyTorch's generator."""
        seed = int(torch.randint(2**62, (), device="cpu"))
        weights = {}
        for name, array in (
            self._model(range(self.num_layers), seed).parameters().items()
        ):
            layer, role = name.removeprefix(f"{self._cell}_").split(".")
            role, reverse, _ = role.partition("_reverse")
            weights[f"{_NAMES[role]}_l{layer}{reverse}"] = torch.from_numpy(array)
        return weights


class LayerNormLSTM(_Cell):
    """The LSTM of Ba, Kiros and Hinton (2016). Its state is `(h, c)`."""

    _cell = "lnlstm"
    _states = 2
    _has_bias = False


class LayerNormGRU(_Cell):
    """The GRU of Ba, Kiros and Hinton (2016)."""

    _cell = "lngru"
    _has_bias = False


class SLSTM(_Cell):
    """The sLSTM of Beck and others (2024). Its state is `(h, c, n, m)`."""

    _cell = "slstm"
    _states = 4


class MinGRU(_Cell):
    """The minGRU of Feng and others (2024), which has no recurrent weights."""

    _cell = "mingru"


class IndRNN(_Cell):
    """The IndRNN of Li and others (2018), with ReLU."""

    _cell = "indrnn"

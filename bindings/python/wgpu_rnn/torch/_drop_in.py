"""Subclasses of `torch.nn`'s recurrent modules, which replace only their forward pass."""

import warnings
from typing import Any, TypeVar

from torch import nn

from ._recurrent import Recurrent, check_backend

Module = TypeVar("Module", bound=nn.Module)


class _DropIn(Recurrent):
    def __init__(self, *args: Any, backend: str = "cpu", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.backend = check_backend(backend)


class RNN(_DropIn, nn.RNN):
    """`torch.nn.RNN`, with `backend="cpu"` or `"gpu"` as one more argument."""

    _cell = "rnn"


class GRU(_DropIn, nn.GRU):
    """`torch.nn.GRU`, with `backend="cpu"` or `"gpu"` as one more argument."""

    _cell = "gru"


class LSTM(_DropIn, nn.LSTM):
    """`torch.nn.LSTM`, with `backend="cpu"` or `"gpu"` as one more argument."""

    _cell = "lstm"
    _states = 2


_REPLACEMENTS: dict[type, type] = {nn.RNN: RNN, nn.GRU: GRU, nn.LSTM: LSTM}


def convert(model: Module, backend: str = "cpu") -> Module:
    """Makes each `RNN`, `GRU` and `LSTM` in a model compute here, in place.

    Only their class changes, so parameters, hooks and optimisers stay as they are. A subclass
    may have a forward pass of its own, and is left with a warning.
    """
    check_backend(backend)
    for name, module in model.named_modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
        if isinstance(module, Recurrent):
            module.backend = backend
        elif isinstance(module, nn.RNNBase):
            kind = type(module).__name__
            warnings.warn(
                f"{name or 'the model'} is a {kind}, and was not converted",
                stacklevel=2,
            )
    return model

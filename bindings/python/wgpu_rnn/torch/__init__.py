"""Recurrent modules for PyTorch that compute on wgpu-rnn's kernels."""

from ._cells import SLSTM, IndRNN, LayerNormGRU, LayerNormLSTM, MinGRU
from ._drop_in import GRU, LSTM, RNN, convert

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "SLSTM",
    "IndRNN",
    "LayerNormGRU",
    "LayerNormLSTM",
    "MinGRU",
    "convert",
]

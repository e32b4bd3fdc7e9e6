"""Recurrent networks on NumPy arrays. `wgpu_rnn.torch` has modules for PyTorch."""

import os

from . import _native
from ._native import Model, Port, Runner, Session, Stream, load

__all__ = ["Model", "Port", "Runner", "Session", "Stream", "load"]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.after_fork)

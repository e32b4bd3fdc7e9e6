"""Writes tests/fixtures/*.safetensors: what each framework computes on small random networks.

pip install torch keras onnx onnxruntime safetensors
KERAS_BACKEND=torch python scripts/make_fixtures.py
"""

from pathlib import Path

import torch
from fixtures import (
    activations,
    cells,
    from_keras,
    from_onnx,
    from_pytorch,
    layers,
    losses,
    training,
)
from fixtures.common import save

torch.set_num_threads(1)
folder = Path(__file__).parent.parent / "tests" / "fixtures"
save(folder / "pytorch.safetensors", from_pytorch.fixtures())
save(folder / "keras.safetensors", from_keras.fixtures())
save(folder / "onnx.safetensors", from_onnx.fixtures())
save(folder / "activations.safetensors", activations.fixtures())
save(folder / "training.safetensors", training.fixtures())
save(folder / "losses.safetensors", losses.losses())
save(folder / "parameters.safetensors", losses.runs())
layers.save(folder / "layers.safetensors")
cells.save(folder / "cells.safetensors")

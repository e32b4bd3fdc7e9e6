"""Writes a one-layer LSTM of about 1, 50 and 200 MB in each format, for time_loading.py.

KERAS_BACKEND=torch python scripts/make_large_models.py FOLDER
"""

import sys
from pathlib import Path

import keras
import numpy as np
import torch
from safetensors.torch import save_file


def main() -> None:
    for megabytes in [1, 50, 200]:
        folder = Path(sys.argv[1]) / str(megabytes)
        folder.mkdir(parents=True)
        # Two matrices of 4 × units² values, of 4 bytes each.
        units = round((megabytes * 1e6 / 32) ** 0.5)
        x = torch.randn(1, 1, units)
        np.save(folder / "x.npy", x.numpy())
        net = torch.nn.LSTM(units, units).eval()
        save_file(net.state_dict(), folder / "model.safetensors")
        torch.save(net.state_dict(), folder / "model.pt")
        torch.onnx.export(net, (x,), folder / "model.onnx", dynamo=False)
        torch.onnx.export(net, (x,), folder / "model.dynamo.onnx", verbose=False)
        layer = keras.layers.LSTM(units, recurrent_initializer="glorot_uniform")
        model = keras.Sequential([keras.Input((None, units)), layer])
        model.save(folder / "model.keras")
        model.save(folder / "model.h5")


if __name__ == "__main__":
    main()

"""Checks a fresh installation, which has NumPy and nothing else. Its argument is the checkout."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import wgpu_rnn

checkout, package = Path(sys.argv[1]), Path(wgpu_rnn.__file__).parent
assert importlib.util.find_spec("torch") is None
assert not package.is_relative_to(checkout)
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()

case = checkout / "tests/imports/pytorch_graphs/forecaster_open"
arrays = np.load(case.with_suffix(".io.npz"))
runner = wgpu_rnn.Runner(wgpu_rnn.load(case.with_suffix(".onnx")))
(y,) = runner.session().run({"x0": arrays["in:x0"], "x1": arrays["in:x1"]}).values()
assert np.abs(y - arrays["out:132"]).max() < 1e-5

"""The error of each precision on trained models, beside ONNX Runtime's int8 and OpenVINO's bf16.

    python benches/accuracy.py path/to/wgpu-rnn path/to/corpus

An error is the root mean square of the difference from the framework's own output, over that of the
output. ONNX Runtime gets the best of its settings. OpenVINO needs a processor with bf16.
"""

import argparse
import itertools
import json
import logging
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import contenders
import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantType

OURS = [("cpu", "f16"), ("cpu", "bf16"), ("cpu", "int8"), ("gpu", "int8")]
QUANTIZED_OPS = {"DynamicQuantizeLSTM", "MatMulInteger"}


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def onnx_runtime_int8(model: bytes, x: np.ndarray, y: np.ndarray) -> float | None:
    """`None` if it leaves every product in f32."""
    errors = []
    for per_channel, weight_type in itertools.product(
        [False, True], [QuantType.QInt8, QuantType.QUInt8]
    ):
        int8 = contenders.quantized(
            model, per_channel=per_channel, weight_type=weight_type
        )
        nodes = onnx.load_from_string(int8).graph.node
        if any(node.op_type in QUANTIZED_OPS for node in nodes):
            session = onnxruntime.InferenceSession(int8)
            feeds = {session.get_inputs()[0].name: x}
            errors.append(error(session.run(None, feeds)[0], y))
    return min(errors, default=None)


def openvino_bf16(model: bytes, x: np.ndarray, y: np.ndarray) -> float | None:
    import openvino

    if contenders.openvino_default() != "bf16":
        return None
    core = openvino.Core()
    return error(core.compile_model(core.read_model(model), "CPU")(x)[0], y)


def row(binary: Path, corpus: Path, case: dict[str, Any], folder: Path) -> str:
    def command(verb: str, *arguments: str | Path) -> None:
        layers = ["--layers", case["layers"]] if case["layers"] else []
        subprocess.run(
            [binary, verb, corpus / case["model"], *arguments, *layers],
            check=True,
            capture_output=True,
        )

    x, y = (np.load(corpus / case[key]) for key in ("input", "expected"))
    errors: list[float | None] = []
    for backend, precision in OURS:
        flags = (f"--backend={backend}", f"--precision={precision}")
        command("run", corpus / case["input"], "-o", folder / "y.npy", *flags)
        errors.append(error(np.load(folder / "y.npy"), y))
    command("convert", folder / "model.onnx")
    model = (folder / "model.onnx").read_bytes()
    is_float = (
        onnx.load_from_string(model).graph.input[0].type.tensor_type.elem_type == 1
    )
    x = x.astype(np.float32 if is_float else np.int64)
    errors += [onnx_runtime_int8(model, x, y), openvino_bf16(model, x, y)]
    cells = ["" if it is None else f"{it:.1e}" for it in errors]
    return "| " + " | ".join([case["name"], *cells]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("corpus", type=Path)
    binary, corpus = vars(parser.parse_args()).values()
    # The quantiser warns of every tensor that is not a float.
    logging.disable(logging.WARNING)
    names = [f"{precision} on the {backend}" for backend, precision in OURS]
    names += ["ONNX Runtime int8", "OpenVINO bf16"]
    print("| " + " | ".join(["model", *names]) + " |")
    print("|---" + "|--:" * len(names) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for case in json.loads((corpus / "cases.json").read_text()):
            if case["model"].startswith("models/") and "expected" in case:
                print(row(binary.resolve(), corpus, case, Path(folder)), flush=True)


if __name__ == "__main__":
    main()

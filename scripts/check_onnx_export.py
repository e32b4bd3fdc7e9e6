"""Checks that ONNX Runtime gives the reference's outputs for exported models.

python scripts/check_onnx_export.py

An ignored Rust test writes the models and their arrays into a temporary folder.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

# It is read when the runtime loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

TOLERANCE = 1e-4
# Of each kind, the models that must have been run at two sizes; imported ones have one.
FEWEST = {"imported": 40, "graph": 250, "chain": 140, "chosen": 110}


def write_cases(folder: Path) -> None:
    test = ["--test", "suite", "write_cases_for_onnx_runtime", "--", "--ignored"]
    subprocess.run(
        ["cargo", "test", "--all-features", *test],
        cwd=Path(__file__).resolve().parent.parent,
        env={**os.environ, "ONNX_EXPORT_CASES": str(folder)},
        check=True,
    )


def check_case(folder: Path) -> list[float]:
    """The largest error of each run. Raises if the file or an output is wrong."""
    path = folder / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"]
    )
    inputs, outputs = json.loads((folder / "names.json").read_text(encoding="utf-8"))
    declared = [session.get_inputs(), session.get_outputs()]
    if [[port.name for port in ports] for ports in declared] != [inputs, outputs]:
        raise ValueError("its inputs or outputs have other names")

    errors = []
    for run in sorted(folder.glob("run-*")):
        feeds = {
            name: np.load(run / f"input-{index}.npy")
            for index, name in enumerate(inputs)
        }
        worst = 0.0
        for index, actual in enumerate(session.run(outputs, feeds)):
            expected, what = (
                np.load(run / f"output-{index}.npy"),
                f"{run.name}, output {index}",
            )
            if actual.shape != expected.shape:
                raise ValueError(
                    f"{what} has shape {actual.shape}, not {expected.shape}"
                )
            error = float(np.abs(actual - expected).max())
            if np.isnan(error) or error > TOLERANCE:
                raise ValueError(f"{what} is off by {error:.1e}")
            worst = max(worst, error)
        errors.append(worst)
    return errors


def check_cases(root: Path) -> list[str]:
    """Prints a summary, and returns the failures."""
    failures: list[str] = []
    errors: list[float] = []
    complete: Counter[str] = Counter()
    for folder in sorted(root.iterdir()):
        try:
            runs = check_case(folder)
        except Exception as error:  # noqa: BLE001 (the runtime's errors share no other base)
            failures.append(f"{folder.name}: {error}")
            continue
        errors += runs
        kind = folder.name.split("-")[0]
        complete[kind] += len(runs) == (1 if kind == "imported" else 2)
    print(f"{len(errors)} runs, worst error {max(errors, default=0.0):.1e}")
    for kind, fewest in FEWEST.items():
        print(f"{kind}: {complete[kind]} models")
        if complete[kind] < fewest:
            failures.append(f"fewer than {fewest} models of kind {kind} passed")
    return failures


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_cases(Path(name))
        failures = check_cases(Path(name))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()

"""Collects import cases: a model file, a layer list, and the framework's own answer."""

import json
import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


class Cases:
    """Owns one folder beside this file, and writes its cases.json and arrays.safetensors."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(__file__).parent / folder
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.cases: list[dict[str, object]] = []
        self.arrays: dict[str, np.ndarray] = {}

    def path(self, file: str) -> str:
        return str(self.folder / file)

    def answer(
        self,
        file: str,
        layers: str | None,
        x: np.ndarray,
        y: np.ndarray,
        lengths: list[int] | None = None,
    ) -> None:
        """`x` and `y` are batch-first; with no layer list the file must load whole."""
        index = len(self.cases)
        self.cases.append({"model": file, "layers": layers, "lengths": lengths})
        self.arrays[f"{index}.x"] = np.ascontiguousarray(x, dtype=np.float32)
        self.arrays[f"{index}.y"] = np.ascontiguousarray(y, dtype=np.float32)

    def refusal(self, file: str, layers: str | None, must_contain: str) -> None:
        self.cases.append(
            {"model": file, "layers": layers, "must_contain": must_contain}
        )

    def write(self) -> None:
        lines = ",\n".join(json.dumps(case) for case in self.cases)
        (self.folder / "cases.json").write_text(f"[\n{lines}\n]\n")
        save_file(self.arrays, self.path("arrays.safetensors"))


def features(batch: int = 3, steps: int = 6, width: int = 3) -> np.ndarray:
    return (
        np.random.default_rng(1)
        .uniform(-2, 2, (batch, steps, width))
        .astype(np.float32)
    )


def tokens(batch: int = 3, steps: int = 6) -> np.ndarray:
    """From 1 to 8, which leaves 0 for padding."""
    return np.random.default_rng(2).integers(1, 9, (batch, steps))

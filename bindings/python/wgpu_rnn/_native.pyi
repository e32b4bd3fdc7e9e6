from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack  # noqa: UP035

__all__ = [
    "Model",
    "Port",
    "Runner",
    "Session",
    "Stack",
    "Stream",
    "TapeId",
    "after_fork",
    "load",
    "stack_model",
]

_Floats: TypeAlias = NDArray[np.float32]
_Tokens: TypeAlias = NDArray[np.uint32] | NDArray[np.int32] | NDArray[np.int64]
_Inputs: TypeAlias = _Floats | _Tokens | dict[str, Any]
# An array, or for a model with several outputs a dictionary of them.
_Outputs: TypeAlias = _Floats | Any
_Path: TypeAlias = str | PathLike[str]

@type_check_only
class _Keywords(TypedDict, total=False):
    lengths: Sequence[int] | NDArray[np.integer] | None
    mask: NDArray[np.bool_] | None
    resets: NDArray[np.bool_] | None
    state: Sequence[_Floats] | None
    time_first: bool

def load(
    source: _Path | bytes,
    layers: str | None = None,
    *,
    outputs: Sequence[str] | None = None,
    fix: dict[str, int] | None = None,
    as_declared: bool = False,
) -> Model: ...

@final
class Port:
    @property
    def name(self) -> str: ...
    @property
    def features(self) -> int: ...
    @property
    def has_time(self) -> bool: ...
    @property
    def vocabulary(self) -> int | None: ...

@final
class Model:
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    def parameters(self) -> dict[str, _Floats]: ...
    def save(self, path: _Path) -> None: ...

@final
class Runner:
    def __new__(
        cls,
        model: Model,
        backend: Literal["auto", "cpu", "gpu", "reference"] = "auto",
        *,
        threads: int | None = None,
        precision: Literal["f32", "f16", "bf16", "int8"] | None = None,
        hint: tuple[int, int] | None = None,
    ) -> Self: ...
    @property
    def backend(self) -> Literal["cpu", "gpu", "reference"]: ...
    def run(
        self, x: _Inputs, *, out: _Floats | None = None, **keywords: Unpack[_Keywords]
    ) -> _Outputs: ...
    def run_with_state(
        self, x: _Inputs, **keywords: Unpack[_Keywords]
    ) -> tuple[_Outputs, list[_Floats]]: ...
    def stream(self, batch: int = 1) -> Stream: ...
    def session(self, keep: dict[str, str] | None = None) -> Session: ...

@final
class Stream:
    def run(
        self, x: _Inputs, *, out: _Floats | None = None, **keywords: Unpack[_Keywords]
    ) -> _Outputs: ...
    def generate(
        self,
        prompts: _Tokens,
        steps: int,
        *,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: int | None = None,
        **keywords: Unpack[_Keywords],
    ) -> tuple[NDArray[np.uint32], list[int]]: ...
    def forecast(
        self, history: _Floats, steps: int, **keywords: Unpack[_Keywords]
    ) -> _Floats: ...
    def state(self) -> list[_Floats]: ...
    def reset(self, rows: Sequence[int] | None = None) -> None: ...

@final
class Session:
    def run(self, inputs: dict[str, NDArray[Any]]) -> dict[str, _Floats]: ...
    def reset(self) -> None: ...

# The rest serves the package itself.

def after_fork() -> None: ...
def stack_model(
    cell: str,
    *,
    inputs: int,
    units: int,
    layers: int,
    bias: bool,
    bidirectional: bool,
    projection: int,
    heads: int,
    seed: int,
) -> Model: ...

@final
class TapeId: ...

@final
class Stack:
    def __new__(cls, model: Model, backend: str, threads: int) -> Self: ...
    def forward(
        self,
        x: _Floats,
        initial: Sequence[_Floats],
        weights: Sequence[_Floats],
        taped: bool,
        **keywords: Unpack[_Keywords],
    ) -> tuple[_Floats, list[_Floats], TapeId | None]: ...
    def backward(
        self,
        x: _Floats,
        initial: Sequence[_Floats],
        weights: Sequence[_Floats],
        tape: TapeId,
        gradients: tuple[_Floats, Sequence[_Floats]],
        wants_dx: bool,
        **keywords: Unpack[_Keywords],
    ) -> tuple[_Floats | None, list[_Floats], _Floats]: ...

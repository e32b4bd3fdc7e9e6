"""The forward pass that all the modules share: input forms, states and dropout."""

import os
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .._native import Model, Stack, stack_model
from ._function import StackFunction

States = list[Tensor]

# Each module's packed weights lie outside it, so that it pickles and copies as plain tensors.
# With them are the settings they were made for, and the shapes of the weights.
_Prepared = dict[range, tuple[Stack, list[tuple[int, ...]]]]
_prepared: WeakKeyDictionary[nn.Module, tuple[object, _Prepared]] = WeakKeyDictionary()


def check_backend(backend: str) -> str:
    if backend not in ("cpu", "gpu"):
        raise ValueError(f'backend must be "cpu" or "gpu", not {backend!r}')
    return backend


def _check_tensor(
    name: str, tensor: Tensor, dtype: torch.dtype = torch.float32
) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise NotImplementedError(
            f"{name} is on {tensor.device}, and wgpu_rnn.torch takes only CPU tensors; "
            'with backend="gpu" it computes on the GPU from those'
        )
    if tensor.dtype != dtype:
        raise TypeError(f"{name} is {tensor.dtype}, and must be {dtype}")


def _check_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    # `torch.nn` raises this type for a wrong size.
    if tensor.shape != shape:
        raise RuntimeError(
            f"{name}: expected shape {list(shape)}, got {list(tensor.shape)}"
        )


class Recurrent(nn.Module):
    """Has the attributes of `torch.nn.RNNBase`."""

    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    batch_first: bool
    dropout: float
    bidirectional: bool
    _flat_weights_names: list[str]

    backend = "cpu"
    heads = 1
    proj_size = 0
    _cell: str
    # The number of tensors in a state.
    _states = 1

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        *,
        mask: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Any, Any]:
        """As in `torch.nn`. `mask` and `resets` are boolean, with one value for each step.

        Where `mask` is false the state is carried over and the output is zero. Where
        `resets` is true the row starts again from a zero state.
        """
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise NotImplementedError(
                "wgpu_rnn.torch cannot be traced or exported; "
                "load the state dict into torch.nn's module for that"
            )
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._call)(input, hx, mask, resets)
        return self._call(input, hx, mask, resets)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, backend={self.backend!r}"

    def _call(
        self,
        input: Tensor | PackedSequence,
        hx: Any,
        mask: Tensor | None,
        resets: Tensor | None,
    ) -> tuple[Any, Any]:
        output: Tensor | PackedSequence
        if not isinstance(input, PackedSequence):
            output, final = self._call_padded(input, hx, mask, resets)
        elif mask is None and resets is None:
            output, final = self._call_packed(input, hx)
        else:
            raise ValueError("mask and resets cannot go with a PackedSequence")
        return output, final[0] if self._states == 1 else tuple(final)

    def _call_padded(
        self, x: Tensor, hx: Any, mask: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, States]:
        _check_tensor("input", x)
        if x.dim() not in (2, 3):
            raise ValueError(f"input must have 2 or 3 axes, not {x.dim()}")
        _check_shape("input", x, (*x.shape[:-1], self.input_size))
        is_batched = x.dim() == 3

        def time_first(tensor: Tensor) -> Tensor:
            if not is_batched:
                return tensor.unsqueeze(1)
            return tensor.transpose(0, 1) if self.batch_first else tensor

        def flags(name: str, tensor: Tensor | None) -> Tensor | None:
            if tensor is None:
                return None
            _check_tensor(name, tensor, torch.bool)
            _check_shape(name, tensor, x.shape[:-1])
            return time_first(tensor)

        mask, resets, x = flags("mask", mask), flags("resets", resets), time_first(x)
        if is_batched:
            y, final = self._run(x, self._initial(hx, x.shape[1]), mask, resets)
            return time_first(y), final
        initial = [state.unsqueeze(1) for state in self._initial(hx)]
        y, final = self._run(x, initial, mask, resets)
        return y.squeeze(1), [state.squeeze(1) for state in final]

    def _call_packed(self, x: PackedSequence, hx: Any) -> tuple[PackedSequence, States]:
        data, batch_sizes, sorted_indices, unsorted_indices = x
        _check_tensor("input", data)
        _check_shape("input", data, (int(batch_sizes.sum()), self.input_size))
        rows = int(batch_sizes[0])
        initial = self._initial(hx, rows)
        if sorted_indices is not None:
            initial = [state.index_select(1, sorted_indices) for state in initial]

        mask = torch.arange(rows) < batch_sizes.unsqueeze(1)
        positions = mask.flatten().nonzero().squeeze(1)
        padded = data.new_zeros(mask.numel(), self.input_size)
        padded = padded.index_copy_(0, positions, data).unflatten(0, mask.shape)
        y, final = self._run(padded, initial, mask, None, positions)

        if unsorted_indices is not None:
            final = [state.index_select(1, unsorted_indices) for state in final]
        return x._replace(data=y.flatten(0, 1).index_select(0, positions)), final

    def _initial(self, hx: Any, *batch: int) -> States:
        if hx is None:
            return []
        states = [hx] if self._states == 1 else hx
        if isinstance(states, Tensor) or len(states) != self._states:
            raise TypeError(f"hx must be a tuple of {self._states} tensors")
        count = self.num_layers * (1 + self.bidirectional)
        for index, state in enumerate(states):
            name = "hx" if self._states == 1 else f"hx[{index}]"
            width = (index == 0 and self.proj_size) or self.hidden_size
            _check_tensor(name, state)
            _check_shape(name, state, (count, *batch, width))
        return list(states)

    def _run(
        self,
        x: Tensor,
        initial: States,
        mask: Tensor | None,
        resets: Tensor | None,
        packed_positions: Tensor | None = None,
    ) -> tuple[Tensor, States]:
        """Takes the time-first input through all layers."""
        if x.shape[0] == 0:
            raise RuntimeError("the sequence must have at least one step")
        if not (self.training and self.dropout and self.num_layers > 1):
            return self._run_layers(range(self.num_layers), x, initial, mask, resets)
        directions, finals = 1 + self.bidirectional, []
        for layer in range(self.num_layers):
            if layer > 0:
                x = self._drop(x, packed_positions)
            own = [state.narrow(0, layer * directions, directions) for state in initial]
            x, final = self._run_layers(range(layer, layer + 1), x, own, mask, resets)
            finals.append(final)
        return x, [torch.cat(states) for states in zip(*finals)]

    def _drop(self, x: Tensor, packed_positions: Tensor | None) -> Tensor:
        """Draws for the same values as `torch.nn`, so that a seed drops the same ones."""
        if packed_positions is None:
            return nn.functional.dropout(x, self.dropout)
        rows = x.flatten(0, 1)
        kept = nn.functional.dropout(rows[packed_positions], self.dropout)
        return rows.index_copy(0, packed_positions, kept).view_as(x)

    def _run_layers(
        self,
        layers: range,
        x: Tensor,
        initial: States,
        mask: Tensor | None,
        resets: Tensor | None,
    ) -> tuple[Tensor, States]:
        stack, shapes = self._prepare(layers)
        each = len(self._flat_weights_names) // self.num_layers
        names = self._flat_weights_names[layers.start * each : layers.stop * each]
        # By name, since weight norm, pruning and `functional_call` replace the attributes.
        weights = [getattr(self, name) for name in names]
        for name, weight, shape in zip(names, weights, shapes, strict=True):
            _check_tensor(name, weight)
            _check_shape(name, weight, shape)

        # A stack has the states after the first side by side.
        if len(initial) > 2:
            initial = [initial[0], torch.cat(initial[1:], 2)]
        settings = stack, len(initial), torch.is_grad_enabled()
        y, *final = StackFunction.apply(settings, mask, resets, x, *initial, *weights)
        if self._states > 2:
            final[1:] = final[1].chunk(self._states - 1, 2)
        return y, final

    def _prepare(self, layers: range) -> tuple[Stack, list[tuple[int, ...]]]:
        # A forked process starts afresh, since another thread may have held a stack's lock.
        threads = torch.get_num_threads()
        settings = self.backend, threads, os.getpid()
        known, stacks = _prepared.get(self, (None, {}))
        if known != settings:
            stacks = {}
            _prepared[self] = settings, stacks
        if layers not in stacks:
            model = self._model(layers, seed=0)
            shapes = [array.shape for array in model.parameters().values()]
            stacks[layers] = Stack(model, check_backend(self.backend), threads), shapes
        return stacks[layers]

    def _model(self, layers: range, seed: int) -> Model:
        outputs = (self.proj_size or self.hidden_size) * (1 + self.bidirectional)
        is_relu = getattr(self, "nonlinearity", None) == "relu"
        return stack_model(
            "rnn_relu" if is_relu else self._cell,
            inputs=outputs if layers.start else self.input_size,
            units=self.hidden_size,
            layers=len(layers),
            bias=bool(self.bias),
            bidirectional=bool(self.bidirectional),
            projection=self.proj_size,
            heads=self.heads,
            seed=seed,
        )

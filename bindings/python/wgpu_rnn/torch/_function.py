"""A stack of layers as one node of autograd's graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._native import Stack


def _arrays(tensors: Sequence[Tensor], states: int) -> tuple[Any, Any, Any]:
    """The input, the initial state and the weights, in the tensors' own memory."""
    x, *initial = (tensor.numpy() for tensor in tensors[: 1 + states])
    return x, initial, [weight.contiguous().numpy() for weight in tensors[1 + states :]]


def _keywords(mask: Tensor | None, resets: Tensor | None) -> Any:
    return {
        "time_first": True,
        "mask": None if mask is None else mask.numpy(),
        "resets": None if resets is None else resets.numpy(),
    }


class StackFunction(torch.autograd.Function):
    """Takes the time-first input, `states` initial states and the weights as `tensors`.

    The stack keeps only its latest tape. An earlier call's backward pass first runs that
    call again, from the tensors that autograd saved.
    """

    @staticmethod
    def forward(
        ctx: Any,
        settings: tuple[Stack, int, bool],
        mask: Tensor | None,
        resets: Tensor | None,
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.stack, ctx.states, is_grad_enabled = settings
        taped = is_grad_enabled and any(ctx.needs_input_grad)
        has_rows = tensors[0].shape[1] > 0
        y, final, ctx.tape = ctx.stack.forward(
            *_arrays(tensors, ctx.states), taped and has_rows, **_keywords(mask, resets)
        )
        if taped:
            ctx.save_for_backward(mask, resets, *tensors)
        return tuple(map(torch.from_numpy, (y, *final)))

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *dfinal: Tensor) -> tuple[Tensor | None, ...]:
        # `once_differentiable` would let a gradient penalty pass for a constant.
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "wgpu_rnn.torch has no second derivative, so create_graph=True is refused"
            )
        mask, resets, *tensors = ctx.saved_tensors
        if ctx.tape is None:
            return None, None, None, *map(torch.zeros_like, tensors)
        x, initial, weights = _arrays(tensors, ctx.states)
        gradients = dy.numpy(force=True), [it.numpy(force=True) for it in dfinal]
        wants_dx = ctx.needs_input_grad[3]
        dx, dinitial, flat = ctx.stack.backward(
            x,
            initial,
            weights,
            ctx.tape,
            gradients,
            wants_dx,
            **_keywords(mask, resets),
        )
        results, start = [dx, *dinitial[: ctx.states]], 0
        for weight in weights:
            results.append(flat[start : start + weight.size].reshape(weight.shape))
            start += weight.size
        return (
            *(None, None, None),
            *(None if it is None else torch.from_numpy(it) for it in results),
        )

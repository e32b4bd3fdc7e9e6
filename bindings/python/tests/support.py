"""Comparisons of two modules, through all that they return and every gradient."""

import torch
from torch.nn.utils.rnn import PackedSequence

TOLERANCE = 1e-4


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=TOLERANCE)


def tensors(value):
    """The floating-point tensors in nested tuples."""
    if isinstance(value, PackedSequence):
        return [value.data]
    if isinstance(value, torch.Tensor):
        return [value]
    return [] if value is None else [leaf for part in value for leaf in tensors(part)]


def gradients(results, leaves):
    """Of a loss that weighs every value differently."""
    generator = torch.Generator().manual_seed(1)
    weigh = lambda y: (y * torch.randn(y.shape, generator=generator)).sum()
    return torch.autograd.grad(sum(map(weigh, tensors(results))), leaves)


def pair(ours, theirs, *arguments, backend="cpu", **options):
    torch.manual_seed(0)
    expected = theirs(*arguments, **options)
    found = ours(*arguments, backend=backend, **options)
    found.load_state_dict(expected.state_dict())
    return found, expected


def assert_same_calls(modules, call, leaves=()):
    """`call` takes each of the two modules, after the same seed."""
    outcomes = []
    for module in modules:
        torch.manual_seed(2)
        results = call(module)
        outcomes.append((results, gradients(results, [*leaves, *module.parameters()])))
    assert_close(*outcomes)

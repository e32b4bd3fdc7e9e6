"""The cells that `torch.nn` lacks, against their equations in plain PyTorch."""

import copy

import pytest
import torch
import wgpu_rnn.torch as ours
from fixtures.cell_steps import BUILT_IN, run
from support import assert_close, gradients, tensors

KINDS = {
    "lnlstm": ours.LayerNormLSTM,
    "lngru": ours.LayerNormGRU,
    "slstm": ours.SLSTM,
    "mingru": ours.MinGRU,
    "indrnn": ours.IndRNN,
}
ROLES = {
    "input_weights": "weight_ih",
    "recurrent_weights": "weight_hh",
    "input_bias": "bias_ih",
    "recurrent_bias": "bias_hh",
    "vectors": "vectors",
}


def by_equations(cell, module, x, states):
    finals = []
    for layer in range(module.num_layers):
        outputs = []
        for suffix in "", "_reverse":
            turn = lambda y, suffix=suffix: y.flip(0) if suffix else y
            roles = cell.shapes(1, 1)
            weights = {
                it: getattr(module, f"{ROLES[it]}_l{layer}{suffix}") for it in roles
            }
            own = tuple(state[len(finals)] for state in states)
            y, final = run(cell.step, weights, turn(x), own)
            outputs.append(turn(y))
            finals.append(final)
        x = torch.cat(outputs, 2)
    return x, [torch.stack(state) for state in zip(*finals)]


@pytest.mark.parametrize("name", KINDS)
def test_a_cell_follows_its_equations(name):
    torch.manual_seed(0)
    cell, module = BUILT_IN[name], KINDS[name](3, 8, 2, bidirectional=True)
    x = torch.randn(4, 2, 3, requires_grad=True)
    states = [(torch.rand(4, 2, 8) + 0.5).requires_grad_() for _ in range(cell.states)]
    found = module(x, tuple(states) if cell.states > 1 else states[0])
    expected = by_equations(cell, module, x, states)
    leaves = [x, *states, *module.parameters()]
    assert_close(tensors(found), tensors(expected))
    assert_close(gradients(found, leaves), gradients(expected, leaves))


def test_heads_seeds_and_copies():
    torch.manual_seed(0)
    module = ours.SLSTM(3, 8, 2, heads=2, batch_first=True, dropout=0.5).eval()
    assert module.weight_hh_l1.shape == (32, 4)
    x, copied = torch.randn(2, 6, 3), copy.deepcopy(module)
    y, state = module(x[:, :2])
    assert_close(torch.cat([y, module(x[:, 2:], state)[0]], 1), copied(x)[0])

    module.reset_parameters()
    assert not torch.equal(module.weight_ih_l0, copied.weight_ih_l0)
    torch.manual_seed(0)
    module.reset_parameters()
    assert_close(module.state_dict(), copied.state_dict())
    with pytest.raises(ValueError, match="heads"):
        ours.SLSTM(3, 8, heads=3)

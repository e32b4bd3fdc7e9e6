"""`RNN`, `GRU` and `LSTM` against `torch.nn`'s."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import wgpu_rnn
import wgpu_rnn.torch as ours
from support import assert_close, assert_same_calls, gradients, pair, tensors
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

KINDS = {
    "tanh": (ours.RNN, nn.RNN, {}),
    "relu": (ours.RNN, nn.RNN, {"nonlinearity": "relu"}),
    "gru": (ours.GRU, nn.GRU, {}),
    "lstm": (ours.LSTM, nn.LSTM, {}),
    "projected": (ours.LSTM, nn.LSTM, {"proj_size": 3}),
}
FORMS = ["time first", "batch first", "unbatched", "strided", "packed", "unsorted"]
STEPS, ROWS, INPUTS, UNITS = 6, 4, 5, 7


def modules(kind="lstm", **options):
    found, expected, own = KINDS[kind]
    return pair(found, expected, INPUTS, UNITS, **own, **options)


def compare(kind, form, has_state, **options):
    both = modules(kind, batch_first=form == "batch first", **options)
    rows = () if form == "unbatched" else (ROWS,)
    shape = (ROWS, STEPS) if form == "batch first" else (STEPS, *rows)
    x = torch.randn(*shape, INPUTS * (1 + (form == "strided")), requires_grad=True)
    module, hx = both[1], None
    if has_state:
        count = module.num_layers * (1 + module.bidirectional)
        state = lambda width: torch.randn(count, *rows, width, requires_grad=True)
        hx = state(module.proj_size or UNITS)
        hx = (hx, state(UNITS)) if isinstance(module, nn.LSTM) else hx

    def call(module):
        if form in ("packed", "unsorted"):
            lengths = [6, 4, 4, 1] if form == "packed" else [2, 6, 1, 4]
            packed = pack_padded_sequence(x, lengths, enforce_sorted=form == "packed")
            return module(packed, hx)
        return module(x[..., ::2] if form == "strided" else x, hx)

    assert_same_calls(both, call, [x, *tensors(hx)])
    with torch.no_grad():
        assert_close(*(call(module.eval()) for module in both))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_grid_of_options(kind, form):
    depths = [(1, 0.0), (3, 0.0), (3, 0.4)]
    for (layers, dropout), bias, bidirectional, has_state in itertools.product(
        depths, *[[False, True]] * 3
    ):
        options = {"bias": bias, "bidirectional": bidirectional, "dropout": dropout}
        compare(kind, form, has_state, num_layers=layers, **options)


@pytest.mark.parametrize(
    "kind, form",
    [("tanh", "unbatched"), ("gru", "batch first"), ("projected", "unsorted")],
)
def test_the_gpu(kind, form):
    compare(kind, form, True, num_layers=2, bidirectional=True, backend="gpu")


def test_a_seed_draws_the_same_parameters():
    states = []
    for kind in ours.LSTM, nn.LSTM:
        torch.manual_seed(0)
        states.append(kind(3, 4, 2, True, True, 0.5, True, 2).state_dict())
    assert list(states[0]) == list(states[1])
    assert_close(*states)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_several_calls_before_one_backward_pass(backend):
    def decode(module):
        outputs, state = [], None
        for piece in x.split([1, 3, 2]):
            y, state = module(piece, state)
            outputs.append(y)
        with torch.no_grad():
            module(x)
        return outputs, state, module(x[:, :2])

    x = torch.randn(STEPS, ROWS, INPUTS, requires_grad=True)
    assert_same_calls(modules(backend=backend), decode, [x])


def test_a_retained_graph_and_partial_results():
    x = torch.randn(STEPS, ROWS, INPUTS)
    for module in (both := modules()):
        module.bias_hh_l0.requires_grad_(False)
        y, (_, c) = module(x)
        c.sum().backward(retain_graph=True)
        y[-1].sum().backward()
    assert_close(*([weight.grad for weight in it.parameters()] for it in both))


def test_the_output_may_be_changed_in_place():
    x, (found, expected) = torch.randn(STEPS, ROWS, INPUTS), modules("gru")
    assert_close(
        gradients(found(x)[0].relu_(), list(found.parameters())),
        gradients(expected(x)[0].relu(), list(expected.parameters())),
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.weight_hh_l0.data[-1, -1:].add_(1),
        lambda module: module.bias_ih_l0.detach().numpy().fill(0.5),
        lambda module: setattr(
            module, "bias_hh_l0", nn.Parameter(torch.ones(4 * UNITS))
        ),
        lambda module: prune.l1_unstructured(module, "weight_hh_l0", 0.5),
        lambda module: parametrizations.weight_norm(module, "weight_hh_l0"),
    ],
)
def test_any_change_of_the_weights_is_seen(change):
    x, both = torch.randn(STEPS, ROWS, INPUTS), modules()
    for module in both:
        module(x)
        with torch.no_grad():
            module(x)
        change(module)
    assert_same_calls(both, lambda module: module(x))
    with torch.no_grad():
        assert_close(*(module(x) for module in both))


def test_calls_with_other_weights_keep_their_own():
    def call(module):
        doubled = {name: 2 * weight for name, weight in module.named_parameters()}
        return torch.func.functional_call(module, doubled, x), module(x)

    x = torch.randn(STEPS, ROWS, INPUTS)
    assert_same_calls(modules("gru"), call)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]
)
def test_a_copy_is_independent(clone):
    x, (module, expected) = torch.randn(STEPS, ROWS, INPUTS), modules()
    module(x)
    copied = clone(module)
    nn.init.zeros_(module.weight_ih_l0)
    assert type(copied) is ours.LSTM
    assert_same_calls([copied, expected], lambda module: module(x))


def test_threads_share_a_module():
    xs, both = torch.randn(8, STEPS, ROWS, INPUTS), modules()
    with ThreadPoolExecutor(4) as pool:
        run = lambda it: list(pool.map(lambda x: gradients(it(x), it.weight_hh_l0), xs))
        assert_close(*map(run, both))


def test_work_is_shared_among_pytorchs_threads(two_threads):
    x = torch.randn(12, 8, 64, requires_grad=True)
    both = pair(ours.LSTM, nn.LSTM, 64, 64)
    assert_same_calls(both, lambda module: (module(x), module(x[:, :1])), [x])
    with torch.no_grad(), ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(both[0], [x, x])), [both[1](x)] * 2)


def test_a_compiled_model_calls_it():
    x, (module, expected) = torch.randn(STEPS, ROWS, INPUTS), modules()
    compiled = torch.compile(module, backend="eager")
    assert_same_calls([compiled, expected], lambda module: module(x))


@pytest.mark.parametrize("batch_first", [False, True])
def test_masks_and_resets_equal_a_loop(batch_first):
    module, cell = modules("gru", batch_first=batch_first)
    cell.batch_first = False
    x = torch.randn(STEPS, ROWS, INPUTS, requires_grad=True)
    mask = torch.rand(STEPS, ROWS) < 0.7
    resets = (torch.rand(STEPS, ROWS) < 0.3) & mask
    hx = torch.randn(1, ROWS, UNITS, requires_grad=True)
    turn = lambda tensor: tensor.transpose(0, 1) if batch_first else tensor

    def call(it):
        if it is module:
            y, h = module(turn(x), hx, mask=turn(mask), resets=turn(resets))
            return turn(y), h
        h, outputs = hx, []
        for step, counts, starts in zip(x, mask[..., None], resets[..., None]):
            y, following = cell(step[None], h * ~starts)
            h = following.where(counts, h)
            outputs.append(y * counts)
        return torch.cat(outputs), h

    assert_same_calls([module, cell], call, [x, hx])


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(128, 8), nn.Linear(16, 128)
        self.body = nn.ModuleList([nn.LSTM(8, 16, 2, dropout=0.1)])

    def forward(self, tokens, state):
        y, state = self.body[0](self.embedding(tokens), state)
        return self.head(y), state


def test_a_converted_language_model_follows_the_same_losses():
    with open(__file__, "rb") as file:
        text = torch.tensor(list(file.read(4 * 1001))).view(4, -1).T

    def train(prepare):
        torch.manual_seed(0)
        model = LanguageModel()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        model, losses, state = prepare(model), [], None
        for step in range(200):
            tokens = text[step % 100 * 10 :][:11]
            logits, state = model(tokens[:-1], state)
            loss = nn.functional.cross_entropy(
                logits.flatten(0, 1), tokens[1:].flatten()
            )
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            state = tuple(it.detach() for it in state)
            losses.append(loss.item())
        return type(model.body[0]), torch.tensor(losses)

    (kind, found), (_, expected) = train(ours.convert), train(lambda model: model)
    assert kind is ours.LSTM
    assert found[-20:].mean() < 0.7 * found[0]
    assert_close(found, expected)


def test_a_batch_with_no_rows():
    x = torch.zeros(STEPS, 0, INPUTS, requires_grad=True)
    assert_same_calls(pair(ours.GRU, nn.GRU, INPUTS, UNITS), lambda it: it(x), [x])


def test_a_pickled_module_loads_for_running(tmp_path):
    module = ours.RNN(INPUTS, UNITS, nonlinearity="relu", batch_first=True)
    torch.save(nn.ModuleDict({"body": module}), tmp_path / "net.pt")
    runner = wgpu_rnn.Runner(wgpu_rnn.load(tmp_path / "net.pt", "body"), "cpu")
    x = torch.randn(ROWS, STEPS, INPUTS)
    assert_close(torch.from_numpy(runner.run(x.numpy())), module(x)[0].detach())


def test_convert_leaves_a_subclass_with_a_warning():
    class Own(nn.GRU):
        pass

    with pytest.warns(UserWarning, match="1 is a Own"):
        model = ours.convert(nn.Sequential(nn.RNN(1, 2), Own(2, 2)), "gpu")
    assert [type(it) for it in model] == [ours.RNN, Own]
    assert model[0].backend == "gpu"


X = torch.zeros(STEPS, ROWS, INPUTS)
H = torch.zeros(1, ROWS, UNITS)
FLAGS = torch.ones(STEPS, ROWS, dtype=torch.bool)


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda it: it(X.to("meta")), NotImplementedError, "input is on meta"),
        (lambda it: it.to("meta")(X), NotImplementedError, "weight_ih_l0 is on meta"),
        (lambda it: it(X.double()), TypeError, "input is torch.float64"),
        (lambda it: it.half()(X), TypeError, "weight_ih_l0 is torch.float16"),
        (lambda it: it(X[..., 1:]), RuntimeError, "input: expected shape"),
        (lambda it: it(X[None]), ValueError, "2 or 3 axes"),
        (lambda it: it(X[:0]), RuntimeError, "at least one step"),
        (lambda it: it(X, H), TypeError, "tuple of 2"),
        (lambda it: it(X, (H, H[:, 1:])), RuntimeError, r"hx\[1\]: expected"),
        (lambda it: it(X, mask=FLAGS.T), RuntimeError, "mask: expected"),
        (lambda it: it(X, resets=FLAGS.int()), TypeError, "resets is torch.int32"),
        (
            lambda it: it(pack_padded_sequence(X, [1] * ROWS), mask=FLAGS),
            ValueError,
            "PackedSequence",
        ),
        (
            lambda it: torch.autograd.grad(
                it(X)[0].sum(), it.bias_ih_l0, create_graph=True
            ),
            NotImplementedError,
            "second derivative",
        ),
        (lambda it: torch.jit._get_trace_graph(it, X), NotImplementedError, "traced"),
        (lambda it: torch.export.export(it, (X,)), NotImplementedError, "exported"),
        (lambda it: ours.convert(it, "cuda"), ValueError, "cuda"),
    ],
)
def test_refusals_name_their_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call(ours.LSTM(INPUTS, UNITS))

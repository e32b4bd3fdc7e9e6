"""The NumPy interface, against PyTorch and against recorded results."""

import pickle
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from wgpu_rnn import Runner, load

GRAPHS = Path(__file__).parents[3] / "tests/imports/pytorch_graphs"
X = np.random.default_rng(0).standard_normal((2, 6, 4), np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 0, 1e-5, equal_nan=False, strict=True)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    lstm = nn.LSTM(4, 8, batch_first=True)
    layers = {"table": nn.Embedding(4, 4), "lstm": lstm, "fc": nn.Linear(8, 4)}
    return nn.ModuleDict(layers).requires_grad_(False)


@pytest.fixture(scope="module")
def path(net, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "net.pt"
    torch.save(net.state_dict(), path)
    return path


@pytest.fixture
def runner(path):
    return Runner(load(path, "lstm,fc"))


@pytest.mark.parametrize("backend", ["cpu", "gpu", "reference"])
def test_each_backend_equals_pytorch(net, path, backend):
    runner = Runner(load(path, "lstm,fc"), backend)
    y, state = net.lstm(torch.from_numpy(X))
    found, found_state = runner.run_with_state(X)
    assert runner.backend == backend
    assert_close(found, net.fc(y).numpy())
    assert_close(np.stack(found_state), torch.stack(state).numpy())


def test_the_keywords(runner):
    y, (_, state) = runner.run(X), runner.run_with_state(X[:, :2])
    assert_close(runner.run(X[:, 2:], state=state), y[:, 2:])
    assert_close(runner.run(X.swapaxes(0, 1), time_first=True), y.swapaxes(0, 1))
    mask = np.arange(6) < np.array([[6], [2]])
    assert_close(runner.run(X, mask=mask), y * mask[..., None])
    assert_close(runner.run(X, lengths=mask.sum(1), mask=None), y * mask[..., None])
    resets = np.broadcast_to(np.arange(6) == 3, (2, 6))
    assert_close(runner.run(X, resets=resets)[:, 3:], runner.run(X[:, 3:]))


def test_strided_arrays_are_used_in_place(runner):
    x = np.tile(X, (1, 400, 2))[::-1, ::-1, ::2]
    out = np.full((4, 2400, 2), np.nan, np.float32).T
    tracemalloc.start()
    assert runner.run(x, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert_close(out, runner.run(x.copy()))


def test_a_stream_equals_a_whole_run(runner):
    stream, (y, state) = runner.stream(2), runner.run_with_state(X)
    assert_close(np.hstack([stream.run(x) for x in np.split(X, [1, 4], 1)]), y)
    assert_close(stream.state(), state)
    stream.reset([1])
    assert_close(stream.run(X)[1], y[1])
    stream.reset()
    assert_close(stream.run(X, out=np.empty_like(y)), y)


def test_generation_and_forecasts(path, runner):
    writer = Runner(load(path, "table,lstm,fc"))
    prompts = np.array([[1, 2], [3, 0]])
    tokens, lengths = writer.stream(2).generate(prompts, 5, temperature=0)
    scores = writer.run(np.hstack([prompts, tokens]).astype(np.int32))
    assert (scores.argmax(2)[:, 1:-1] == tokens).all() and lengths == [5, 5]

    draw = lambda **options: writer.stream(2).generate(prompts, 5, **options)
    assert (draw(top_k=1)[0] == tokens).all() and (draw(top_p=1e-3)[0] == tokens).all()
    assert (draw(seed=1)[0] != draw(seed=2)[0]).any()
    assert draw(temperature=0, stop=tokens[0, 0])[1][0] == 1

    future = runner.stream(2).forecast(X, 3)
    assert_close(runner.run(np.hstack([X, future]))[:, 5:-1], future)


def test_named_arrays_equal_the_recorded_ones():
    arrays = np.load(GRAPHS / "agent_open.io.npz")
    side = lambda it: {
        k.removeprefix(it): arrays[k] for k in arrays if k.startswith(it)
    }
    inputs, expected = side("in:"), side("out:")
    model = load(GRAPHS / "agent_open.onnx", as_declared=True)
    assert [port.name for port in model.inputs] == list(inputs)
    runner = Runner(model)
    for outputs in runner.session().run(inputs), runner.run(inputs):
        assert list(outputs) == list(expected)
        for name, array in outputs.items():
            assert_close(array, expected[name])

    session = runner.session({"x2": "onnx::Gemm_41"})
    state = session.run(inputs)["onnx::Gemm_41"]
    del inputs["x2"]
    assert_close(session.run(inputs)["43"], runner.run({**inputs, "x2": state})["43"])
    session.reset()
    assert_close(
        session.run(inputs)["43"], runner.run({**inputs, "x2": 0 * state})["43"]
    )
    assert len(load(GRAPHS / "agent_open.onnx", outputs=["47"]).outputs) == 1


def test_a_model_saves_and_pickles(path, runner, tmp_path):
    model = load(path.read_bytes(), "lstm,fc")
    model.save(tmp_path / "saved.safetensors")
    for copy in load(tmp_path / "saved.safetensors"), pickle.loads(pickle.dumps(model)):
        assert str(copy) == str(model)
        assert_close(Runner(copy).run(X), runner.run(X))
    assert (
        0 < np.abs(Runner(model, precision="bf16").run(X) - runner.run(X)).max() < 0.01
    )


def test_the_gil_is_released(runner):
    # With no switching, this thread can go on only while the other has let go of the GIL.
    interval, has_run, calls = sys.getswitchinterval(), [], []

    def work():
        while not has_run and len(calls) < 10_000:
            calls.append(runner.run(X))

    sys.setswitchinterval(1000)
    try:
        (thread := threading.Thread(target=work)).start()
        has_run.append(True)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(calls) < 10_000


def misaligned():
    return np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda it: it.run(X.astype(float)), TypeError, "not float64"),
        (lambda it: it.run(X.astype(">f4")), TypeError, "not >f4"),
        (lambda it: it.run(X.tolist()), TypeError, "not list"),
        (lambda it: it.run(X[None]), ValueError, r"\[1, 2, 6, 4\]"),
        (lambda it: it.run(X[..., 1:]), ValueError, "expected shape"),
        (lambda it: it.run(misaligned()), ValueError, "aligned"),
        (lambda it: it.run(np.array([[-1]])), ValueError, "-1, which is no token"),
        (lambda it: it.run(X, lengths=[1, 7]), ValueError, "length 7"),
        (lambda it: it.run(X, lengths=[1, -1]), ValueError, "holds -1"),
        (lambda it: it.run(X, mask=X[..., 0]), TypeError, "`mask`.* bool"),
        (lambda it: it.run(X, mask=X > 0), ValueError, "2 axes"),
        (lambda it: it.run(X, state=[X]), ValueError, "2 arrays"),
        (lambda it: it.run(X, state=[X, X]), ValueError, "hidden state"),
        (lambda it: it.run(X, out=X), ValueError, "overlaps"),
        (lambda it: it.run(X, out=X[:1].copy()), ValueError, "expected shape"),
        (lambda it: it.run(X, length=[1, 1]), TypeError, "length"),
        (lambda it: it.stream(1).run(X), ValueError, "rows"),
        (lambda it: it.session({"h": "output"}), ValueError, '"h"'),
        (lambda _: load("missing.onnx"), FileNotFoundError, "missing.onnx"),
        (lambda _: load(b"nonsense"), ValueError, "file"),
        (lambda _: load(b"", "lstm", outputs=["y"]), ValueError, "outputs"),
        (lambda _: load(GRAPHS / "agent_open.onnx", fix={"sr": 1}), ValueError, "sr"),
    ],
)
def test_refusals_name_their_cause(runner, call, error, cause):
    with pytest.raises(error, match=cause):
        call(runner)

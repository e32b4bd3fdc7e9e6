"""Forked data-loader workers, after the parent has used its threads and the GPU."""

import numpy as np
import pytest
import torch
import wgpu_rnn
import wgpu_rnn.torch as ours
from support import assert_close, gradients
from torch.utils.data import DataLoader


def in_workers(work):
    loader = DataLoader(
        range(2),
        num_workers=2,
        collate_fn=lambda _: work(),
        multiprocessing_context="fork",
        timeout=120,
    )
    return list(loader)


@pytest.fixture
def model(tmp_path):
    torch.save(
        torch.nn.ModuleDict({"gru": torch.nn.GRU(64, 64)}).state_dict(),
        tmp_path / "m.pt",
    )
    return wgpu_rnn.load(tmp_path / "m.pt", "gru")


def test_the_cpu_works(model, two_threads):
    # Large enough to be shared among threads.
    x, module = torch.randn(16, 16, 64), ours.LSTM(64, 64)
    inherited = wgpu_rnn.Runner(model, "cpu")

    def work():
        runners = inherited, wgpu_rnn.Runner(model)
        outputs = [torch.from_numpy(runner.run(x.numpy())) for runner in runners]
        return [*outputs, *gradients(module(x), module.weight_hh_l0)]

    expected = work()
    assert_close(in_workers(work), [expected] * 2)


def test_the_gpu_is_refused_and_the_parent_keeps_it(model):
    x, runners = np.ones((1, 2, 64), np.float32), [wgpu_rnn.Runner(model, "gpu")]
    expected = runners[0].run(x)

    def work():
        for call in lambda: runners.pop().run(x), lambda: wgpu_rnn.Runner(model, "gpu"):
            with pytest.raises(RuntimeError, match="forked"):
                call()
        return wgpu_rnn.Runner(model).backend

    assert in_workers(work) == ["cpu"] * 2
    assert (runners[0].run(x) == expected).all()

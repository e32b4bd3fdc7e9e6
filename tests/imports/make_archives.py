"""Writes archives/: weights in NumPy's .npz and in Stable-Baselines3's zip, with their outputs.

pip install torch safetensors sb3-contrib && python tests/imports/make_archives.py
"""

from typing import Any

import numpy as np
import torch
from cases import Cases, features
from sb3_contrib import RecurrentPPO
from torch import nn


def numpy_files(cases: Cases) -> None:
    net = nn.ModuleDict({"rnn": nn.GRU(3, 4, batch_first=True), "fc": nn.Linear(4, 2)})
    x = features()
    y = net["fc"](net["rnn"](torch.from_numpy(x))[0]).numpy()
    state = {name: array.numpy() for name, array in net.state_dict().items()}
    notes: dict[str, Any] = {
        "epoch": np.int64(3),
        "name": np.array("best"),
        "settings": np.array({"rate": 0.1}),
        "history": np.zeros(2, [("loss", "f4")]),
    }
    np.savez(cases.path("plain.npz"), **state)
    np.savez_compressed(cases.path("with_notes.npz"), **state, **notes)
    odd: dict[str, Any] = {
        name: np.asfortranarray(array, ">f8") for name, array in state.items()
    }
    np.savez(cases.path("fortran_big_endian.npz"), **odd)
    for file in ["plain.npz", "with_notes.npz", "fortran_big_endian.npz"]:
        cases.answer(file, "rnn,fc", x, y)
    integers: dict[str, Any] = {"fc.weight": np.ones((2, 3), np.int8)}
    np.savez(cases.path("integers.npz"), **integers)
    cases.refusal("integers.npz", "fc:linear", "f16, bf16, f32 or f64")


def policy(cases: Cases) -> None:
    sizes = {"lstm_hidden_size": 4, "net_arch": [5]}
    agent = RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", policy_kwargs=sizes, seed=0)
    agent.save(cases.path("agent.zip"))
    x, state, actions = features(), None, []
    for step in range(x.shape[1]):
        starts = np.full(len(x), step == 0)
        action, state = agent.predict(x[:, step], state, starts, deterministic=True)
        actions.append(action)
    layers = "lstm_actor,policy_net.0:tanh,action_net"
    cases.answer("agent.zip", layers, x, np.stack(actions, axis=1))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases = Cases("archives")
    numpy_files(cases)
    policy(cases)
    cases.write()


if __name__ == "__main__":
    main()

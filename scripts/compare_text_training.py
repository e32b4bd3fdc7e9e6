"""Trains the model of examples/train_text.rs in PyTorch, with the same settings.

    cargo run --release --example train_text -- TEXT --backend cpu
    cargo build --release --features cli
    python scripts/compare_text_training.py TEXT

It first loads the model that the example saved, and fails unless PyTorch and
`wgpu-rnn run` give the same probabilities on the held-out text. It then trains from
the example's initial weights, and fails unless both end at the same validation loss.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

ROWS, WINDOW, LEARNING_RATE, UPDATES = 32, 64, 0.01, 500
LOSS_TOLERANCE = 1e-4
State = tuple[Tensor, Tensor]


class Network(nn.Module):
    """Its modules have the names that `Model::builder` gives to layers."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.embedding_0 = nn.Embedding(tokens, 32)
        self.lstm_1 = nn.LSTM(32, 128, batch_first=True)
        self.dense_2 = nn.Linear(128, tokens)

    def forward(
        self, tokens: Tensor, state: State | None = None
    ) -> tuple[Tensor, State]:
        hidden, (h, c) = self.lstm_1(self.embedding_0(tokens), state)
        return self.dense_2(hidden), (h.detach(), c.detach())

    def loss(self, text: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        logits, final = self(text[:, :-1], state)
        return nn.functional.cross_entropy(
            logits.flatten(0, 1), text[:, 1:].flatten()
        ), final


def rows(tokens: Tensor) -> Tensor:
    return tokens[: len(tokens) // ROWS * ROWS].view(ROWS, -1)


def check_saved(network: Network, text: Tensor, model: Path, binary: Path) -> float:
    """Gives the saved model's loss."""
    network.load_state_dict(load_file(model))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        x, y = Path(folder, "x.npy"), Path(folder, "y.npy")
        np.save(x, text.numpy())
        subprocess.run([binary, "run", model, x, "-o", y], check=True)
        difference = np.abs(network(text)[0].softmax(-1).numpy() - np.load(y)).max()
        loss = float(network.loss(text)[0])
    print(
        f"saved model in PyTorch: loss {loss:.6f}, probabilities within {difference:.1e}"
    )
    if not difference < 1e-4:
        raise SystemExit("PyTorch and wgpu-rnn disagree")
    return loss


def train(network: Network, text: Tensor) -> None:
    optimizer = torch.optim.Adam(network.parameters())
    starts = itertools.cycle(range(0, text.shape[1] - 1, WINDOW))
    state = None
    began = time.perf_counter()
    for update, start in zip(range(UPDATES), starts):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / UPDATES)
        loss, state = network.loss(
            text[:, start : start + WINDOW + 1], state if start else None
        )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    print(f"training time: {time.perf_counter() - began:.2f} s for {UPDATES} updates")


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Trains the text example's model in PyTorch."
    )
    parser.add_argument("text", type=Path)
    parser.add_argument(
        "--model", type=Path, default="target/train_text/model.safetensors"
    )
    parser.add_argument("--binary", type=Path, default="target/release/wgpu-rnn")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    text = arguments.text.read_text(encoding="utf-8-sig")
    alphabet = {character: token for token, character in enumerate(sorted(set(text)))}
    tokens = torch.tensor([alphabet[character] for character in text])
    split = len(tokens) - len(tokens) // 10
    training, validation = rows(tokens[:split]), rows(tokens[split:])
    network = Network(len(alphabet))
    ours = check_saved(network, validation, arguments.model, arguments.binary)

    network.load_state_dict(load_file(arguments.model.with_name("initial.safetensors")))
    train(network, training)
    with torch.no_grad():
        theirs = float(network.loss(validation)[0])
    print(
        f"validation loss: {theirs:.6f} nats a character, {theirs - ours:+.1e} from ours"
    )
    if not abs(theirs - ours) < LOSS_TOLERANCE:
        raise SystemExit("PyTorch and wgpu-rnn trained to different losses")


if __name__ == "__main__":
    main()

"""Trains the Elman network of examples/generate.rs, and records its probabilities for the test.

    python scripts/train_shakespeare.py tinyshakespeare.txt

The text is data/tinyshakespeare/input.txt of github.com/karpathy/char-rnn; Shakespeare's
words are in the public domain.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

ALPHABET = "\n" + "".join(map(chr, range(32, 127)))
PROMPT = "ROMEO:\nBut soft, what light through yonder"
UPDATES, BATCH, STEPS = 2500, 32, 48


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(ALPHABET), 32)
        self.rnn = nn.RNN(32, 168, num_layers=2, batch_first=True)
        self.head = nn.Linear(168, len(ALPHABET))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.rnn(self.embed(tokens))[0])

    def loss(self, windows: Tensor) -> Tensor:
        logits = self(windows[:, :-1])
        return nn.functional.cross_entropy(
            logits.flatten(0, 1), windows[:, 1:].flatten()
        )


def encode(text: str) -> Tensor:
    return torch.tensor([ALPHABET.index(character) for character in text])


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tokens = encode(Path(sys.argv[1]).read_text(encoding="utf-8"))
    split = len(tokens) * 9 // 10
    windows = tokens[:split].unfold(0, STEPS + 1, 1)

    network = Network()
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, UPDATES, pct_start=0.1
    )
    for _ in range(UPDATES):
        optimizer.zero_grad()
        network.loss(windows[torch.randint(len(windows), (BATCH,))]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()

    root = Path(__file__).parent.parent
    with torch.no_grad():
        loss = network.loss(tokens[split:].unfold(0, 257, 256))
        print(f"validation loss: {loss:.3f} nats a character")
        save_file(
            network.state_dict(), root / "examples/shakespeare/weights.safetensors"
        )
        # In f64, so that the record holds none of PyTorch's own rounding.
        probabilities = network.double()(encode(PROMPT)[None]).softmax(-1).float()
        record = {"probabilities": probabilities}
        save_file(
            record, root / "tests/fixtures/shakespeare.safetensors", {"prompt": PROMPT}
        )


if __name__ == "__main__":
    main()

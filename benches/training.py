"""Times whole training steps on the CPU beside PyTorch, loss and optimiser included.

python benches/training.py [TASK...]

The tasks are those of benches/training.rs. PyTorch gets its fused Adam, packed sequences where the
lengths differ, and its best number of threads. The two alternate, and each one's best round counts.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

ROUNDS = 3
Task = tuple[list[nn.Module], Callable[[], Tensor]]


def lengths(rows: int, shortest: int, longest: int) -> Tensor:
    return shortest + torch.arange(rows) * 7 % rows * (longest - shortest) // (rows - 1)


def tiny() -> Task:
    gru, head, x = nn.GRU(1, 8), nn.Linear(8, 1), torch.rand(16, 8, 1)
    targets = x.cos()
    return [gru, head], lambda: F.mse_loss(head(gru(x)[0]), targets)


def vocabulary() -> Task:
    embed, lstm = nn.Embedding(50_000, 128), nn.LSTM(128, 128)
    head, (x, following) = nn.Linear(128, 50_000), torch.randint(50_000, (2, 32, 16))

    def loss() -> Tensor:
        return F.cross_entropy(
            head(lstm(embed(x))[0]).flatten(0, 1), following.flatten()
        )

    return [embed, lstm, head], loss


def classifier() -> Task:
    embed, lstm = nn.Embedding(5000, 64), nn.LSTM(64, 128, bidirectional=True)
    head, steps = nn.Linear(256, 5), lengths(32, 10, 100)
    x, classes = torch.randint(5000, (100, 32)), torch.randint(5, (32,))
    weights = torch.tensor([1.0, 2.0, 0.5, 4.0, 1.0])

    def loss() -> Tensor:
        _, (final, _) = lstm(
            pack_padded_sequence(embed(x), steps, enforce_sorted=False)
        )
        return F.cross_entropy(head(torch.cat(list(final), 1)), classes, weights)

    return [embed, lstm, head], loss


def ctc() -> Task:
    lstm, head = nn.LSTM(40, 128, bidirectional=True), nn.Linear(256, 30)
    x, labels = torch.rand(200, 16, 40), torch.randint(1, 30, (16, 30))
    steps, counts = lengths(16, 100, 200), lengths(16, 10, 30)

    def loss() -> Tensor:
        y, _ = lstm(pack_padded_sequence(x, steps, enforce_sorted=False))
        logs = head(pad_packed_sequence(y)[0]).log_softmax(-1)
        return F.ctc_loss(logs, labels, steps, counts)

    return [lstm, head], loss


# PyTorch has no recurrent dropout, so that task is timed beside the classifier without it.
TASKS = {
    "tiny": tiny,
    "vocabulary": vocabulary,
    "classifier": classifier,
    "recurrent-dropout": classifier,
    "ctc": ctc,
}


def time_pytorch(task: Task, threads: int) -> float:
    torch.set_num_threads(threads)
    modules, loss = task
    parameters = list(nn.ModuleList(modules).parameters())
    optimizer = torch.optim.Adam(parameters, 1e-3, fused=True)
    times: list[float] = []
    while len(times) < 5 or sum(times) < 1:
        start = time.perf_counter()
        optimizer.zero_grad()
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        value.item()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_ours(name: str) -> float:
    bench = ["cargo", "bench", "--quiet", "--all-features", "--bench", "training"]
    return float(subprocess.check_output([*bench, "--", name]))


def main() -> None:
    print("| task | wgpu-rnn | PyTorch | ratio |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or TASKS:
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(time_ours(name))
            counts = {1, os.cpu_count() or 1}
            theirs += [time_pytorch(TASKS[name](), threads) for threads in counts]
        times = " | ".join(f"{1e3 * min(it):.3g} ms" for it in (ours, theirs))
        print(f"| {name} | {times} | {min(theirs) / min(ours):.1f} |", flush=True)


if __name__ == "__main__":
    main()

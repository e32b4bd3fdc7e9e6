#!/usr/bin/env python3
"""Times a prebuilt `wgpu-rnn` beside every peer that is installed.

    pip install -r benches/requirements.txt
    python benches/peers.py path/to/wgpu-rnn [SHAPE ...] [--train] [--unequal]

The binary checks itself against its reference, and each peer is checked against PyTorch in f64,
before anything is timed. Contenders then alternate for some rounds, and each keeps its best round
median. A ratio is the peer's time over ours. The GPU tables need a hardware adapter.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import contenders
from contenders import Contender, Problem

SHAPES = """lstm:1,40,1,1,2048 lstm:128,128,1,1,256 gru:64,64,2,1,256 gru:512,512,1,1,100
rnn:32,32,1,1,672 rnn:64,128,2,32,128 rnn:1024,1024,1,16,50 lstm:64,64,2,16,128 gru:256,256,1,4,100
lstm:128,128,1,8,200:bi lstm:256,256,1,32,150 lstm:512,512,2,64,50 lstm:768,768,1,16,128"""
CPU_ONLY = "lstm:128,128,1,1,1"
GPU_ONLY = """gru:32,64,1,4096,64 lstm:768,768,1,16,1024 lstm:1024,1024,1,64,100
rnn:1760,1760,1,16,50 gru:256,256,3,16,500:bi"""
# Thread pools spin for a while after their last call, which would slow the next contender.
SETTLE_SECONDS = 0.05

Record = dict[str, Any]


@dataclass
class Table:
    """Our time under one key of the binary's JSON, and the peers that it is held against."""

    title: str
    key: str
    # Peers that are shown, but are left out of the ratio because they round more coarsely.
    aside: tuple[str, ...] = ()
    rows: dict[str, dict[str, tuple[float, str]]] = field(default_factory=dict)

    def keep(self, shape: str, name: str, seconds: float, variant: str = "") -> None:
        row = self.rows.setdefault(shape, {})
        row[name] = min(row.get(name, (seconds, variant)), (seconds, variant))

    def ratio(self, shape: str) -> float | None:
        row = self.rows[shape]
        peers = [row[name][0] for name in row if name not in ("wgpu-rnn", *self.aside)]
        return min(peers) / row["wgpu-rnn"][0] if peers and "wgpu-rnn" in row else None

    def lines(self) -> Iterator[str]:
        names = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        yield f"\n## {self.title}\n"
        yield "| " + " | ".join(["shape", *names, "ratio"]) + " |"
        yield "|---" + "|--:" * (len(names) + 1) + "|"
        ratios = {shape: self.ratio(shape) for shape in self.rows}
        for shape, row in self.rows.items():
            cells = [show(*row[name]) if name in row else "" for name in names]
            cells.append(f"{ratios[shape]:.2f}" if ratios[shape] else "")
            yield "| " + " | ".join([f"`{shape}`", *cells]) + " |"
        if known := [ratio for ratio in ratios.values() if ratio]:
            mean = statistics.geometric_mean(known)
            yield f"\nGeometric mean {mean:.2f}, worst {min(known):.2f}."


def show(seconds: float, variant: str) -> str:
    scale, unit = (
        (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    )
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}" + (
        f" ({variant})" if variant else ""
    )


def median_seconds(call: Callable[[], object], duration: float) -> float:
    call()
    times: list[float] = []
    end = time.perf_counter() + duration
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@functools.cache
def print_once(text: str) -> None:
    if text:
        print(text)


def run_ours(arguments: argparse.Namespace, shape: str, backend: str) -> Record:
    command = [str(arguments.binary.resolve()), "bench", "--json", f"--shape={shape}"]
    command += [
        f"--backend={backend}",
        f"--seconds={arguments.seconds}",
        *arguments.ours,
    ]
    command += [
        f"--{flag}" for flag in ("train", "unequal") if getattr(arguments, flag)
    ]
    if backend == "cpu":
        command.append(f"--threads={arguments.threads}")
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{shape} on the {backend}: {result.stderr.strip()}")
    record: Record = json.loads(result.stdout)
    # On the GPU it names the adapter, and says if that is a software one.
    print_once(result.stderr.strip())
    return record


def has_hardware_gpu(binary: Path) -> bool:
    """`auto` takes a hardware GPU for a wide batch, and never takes a software one."""
    command = [
        str(binary.resolve()),
        "bench",
        "--json",
        "--backend=auto",
        "--seconds=0",
    ]
    output = subprocess.check_output(
        [*command, "--shape=lstm:512,512,1,256,32"], text=True
    )
    return bool(json.loads(output)["backend"] == "gpu")


def compare(
    arguments: argparse.Namespace, shape: str, backend: str, tables: list[Table]
) -> None:
    first = run_ours(arguments, shape, backend)
    problem = Problem(first["shape"], first.get("lengths"), arguments.train)
    entered: list[Contender] = (
        contenders.on_cpu(problem, arguments.threads)
        if backend == "cpu"
        else contenders.on_gpu(problem)
    )
    for round_ in range(arguments.rounds):
        time.sleep(SETTLE_SECONDS)
        record = run_ours(arguments, shape, backend) if round_ else first
        for table in tables:
            if table.key in record:
                table.keep(shape, "wgpu-rnn", record[table.key])
        for contender in entered:
            time.sleep(SETTLE_SECONDS)
            contender.prepare()
            seconds = median_seconds(contender.call, arguments.seconds)
            table = next(
                table for table in tables if table.title.endswith(contender.table)
            )
            table.keep(shape, contender.name, seconds, contender.variant)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("binary", type=Path, help="the wgpu-rnn command")
    add("shapes", nargs="*", metavar="SHAPE", help="in place of the usual list")
    add(
        "--backend",
        choices=["cpu", "gpu"],
        help="only this one; gpu takes a software adapter too",
    )
    add(
        "--train",
        action="store_true",
        help="time the forward pass and all weight gradients",
    )
    add(
        "--unequal",
        action="store_true",
        help="draw lengths uniformly from 1 to the steps",
    )
    add(
        "--threads",
        type=int,
        default=os.cpu_count(),
        help="the most that anyone may use",
    )
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.3, help="for each contender in each round")
    add(
        "--ours",
        action="append",
        default=[],
        metavar="FLAG",
        help="e.g. --ours=--precision=f16",
    )
    arguments = parser.parse_intermixed_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    backends = [arguments.backend or "cpu"]
    if not arguments.backend and has_hardware_gpu(arguments.binary):
        backends.append("gpu")
    print(contenders.versions())
    coarse = ("cuDNN TF32", "cuDNN fp16")
    for backend in backends:
        if backend == "cpu":
            tables = [Table(f"CPU, {contenders.THREADS}", "seconds")]
        else:
            tables = [
                Table(f"GPU, {contenders.RESIDENT}", "device_seconds", coarse),
                Table(f"GPU, {contenders.HOST_TO_HOST}", "seconds", coarse),
                Table(f"GPU, {contenders.WEBGPU}", "seconds"),
            ]
        usual = f"{CPU_ONLY} {SHAPES}" if backend == "cpu" else f"{SHAPES} {GPU_ONLY}"
        for shape in arguments.shapes or usual.split():
            print(f"{shape} on the {backend}", file=sys.stderr)
            compare(arguments, shape, backend, tables)
        for table in tables:
            has_peer = any(map(table.ratio, table.rows))
            if has_peer or (table.rows and not table.title.endswith(contenders.WEBGPU)):
                print("\n".join(table.lines()), flush=True)


if __name__ == "__main__":
    main()

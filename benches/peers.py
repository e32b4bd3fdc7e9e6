#!/usr/bin/env python3
"""Times a prebuilt `wgpu-rnn` beside every peer that is installed.

    pip install -r benches/requirements.txt
    python benches/peers.py path/to/wgpu-rnn [SHAPE ...] [--train] [--unequal] [--precision P]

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
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import contenders
import torch
from contenders import Contender, Problem
from tables import OURS, Table

SHAPES = """lstm:1,40,1,1,2048 lstm:128,128,1,1,256 gru:64,64,2,1,256 gru:512,512,1,1,100
rnn:32,32,1,1,672 rnn:64,128,2,32,128 rnn:1024,1024,1,16,50 lstm:64,64,2,16,128 gru:256,256,1,4,100
lstm:128,128,1,8,200:bi lstm:256,256,1,32,150 lstm:512,512,2,64,50 lstm:768,768,1,16,128"""
CPU_ONLY = "lstm:128,128,1,1,1"
GPU_ONLY = """lstm:160,160,1,8,200 gru:192,192,2,16,200 rnn:384,384,1,8,300
gru:32,64,1,4096,64 lstm:768,768,1,16,1024 lstm:1024,1024,1,64,100
rnn:1760,1760,1,16,50 gru:256,256,3,16,500:bi"""
# Thread pools spin for a while after their last call, which would slow the next contender.
SETTLE_SECONDS = 0.05

# What ends one shape and not the run. PyTorch raises RuntimeError, and so does `Failure`.
FAILURES = (RuntimeError, MemoryError, OSError, ValueError, subprocess.TimeoutExpired)

Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """How one shape is compared."""

    binary: Path
    backend: str
    rounds: int
    seconds: float
    train: bool = False
    unequal: bool = False
    threads: int = 1
    precision: str = "f32"
    # More flags for our binary.
    flags: tuple[str, ...] = ()
    # Where PyTorch is the GPU's peer, if anywhere.
    torch_device: str | None = None
    # The `time.monotonic` at which to give up.
    deadline: float | None = None

    def seconds_left(self) -> float | None:
        if self.deadline is None:
            return None
        if time.monotonic() >= self.deadline:
            raise contenders.Failure("out of time")
        return self.deadline - time.monotonic()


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


def run_ours(run: Run, shape: str) -> list[Record]:
    """The binary's lines of JSON, of which the last is the measurement."""
    command = [str(run.binary), "bench", "--json", f"--shape={shape}", *run.flags]
    command += [f"--backend={run.backend}", f"--seconds={run.seconds}"]
    command += [f"--precision={run.precision}"]
    command += [f"--{flag}" for flag in ("train", "unequal") if getattr(run, flag)]
    if run.backend == "cpu":
        command.append(f"--threads={run.threads}")
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=run.seconds_left()
    )
    if result.returncode != 0:
        # The adapter's name and the driver's remarks come before the cause.
        cause = result.stderr.rpartition("\nerror: ")[2].strip()
        raise contenders.Failure(f"status {result.returncode}: {cause}")
    # On the GPU it names the adapter, and says if that is a software one.
    print_once(result.stderr.strip())
    return [json.loads(line) for line in result.stdout.splitlines()]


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


def compare(run: Run, shape: str, tables: list[Table]) -> None:
    first = run_ours(run, shape)[-1]
    problem = Problem(first["shape"], first.get("lengths"), run.train)
    entered: list[Contender] = []
    if run.backend == "cpu":
        entered += contenders.on_cpu(problem, run.threads, run.precision)
    elif run.torch_device:
        entered += contenders.cudnn(problem, run.torch_device)
    if any(table.title.endswith(contenders.WEBGPU) for table in tables):
        entered += contenders.on_webgpu(problem)
    for round_ in range(run.rounds):
        time.sleep(SETTLE_SECONDS)
        record = run_ours(run, shape)[-1] if round_ else first
        for table in tables:
            if table.key in record:
                note = "timed out" if record.get("timed_out") else ""
                table.keep(shape, OURS, record[table.key], note)
        for contender in entered:
            run.seconds_left()
            time.sleep(SETTLE_SECONDS)
            contender.prepare()
            seconds = median_seconds(contender.call, run.seconds)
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
    add(
        "--precision",
        choices=["f32", "f16", "bf16", "int8"],
        default="f32",
        help="of our weights; below f32, the CPU's peers may round as coarsely",
    )
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.3, help="for each contender in each round")
    add(
        "--ours",
        action="append",
        default=[],
        metavar="FLAG",
        help="e.g. --ours=--kernel=step",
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
    failed = False
    for backend in backends:
        run = Run(
            arguments.binary.resolve(),
            backend,
            arguments.rounds,
            arguments.seconds,
            arguments.train,
            arguments.unequal,
            arguments.threads,
            arguments.precision,
            tuple(arguments.ours),
            "cuda" if torch.cuda.is_available() else None,
        )
        if backend == "cpu":
            tables = [Table(f"CPU, {contenders.THREADS}", "seconds")]
        else:
            tables = [
                Table(f"GPU, {contenders.RESIDENT}", "device_seconds"),
                Table(f"GPU, {contenders.HOST_TO_HOST}", "seconds"),
                Table(f"GPU, {contenders.WEBGPU}", "seconds"),
            ]
        usual = f"{CPU_ONLY} {SHAPES}" if backend == "cpu" else f"{SHAPES} {GPU_ONLY}"
        for shape in arguments.shapes or usual.split():
            print(f"{shape} on the {backend}", file=sys.stderr)
            try:
                compare(run, shape, tables)
            except FAILURES as error:
                print(f"{shape} failed on the {backend}: {error}", file=sys.stderr)
                failed = True
        for table in tables:
            has_peer = any(map(table.ratio, table.rows))
            if has_peer or (table.rows and not table.title.endswith(contenders.WEBGPU)):
                print("\n".join(table.lines()), flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()

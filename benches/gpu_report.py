#!/usr/bin/env python3
"""Checks a prebuilt `wgpu-rnn` on this GPU, compares it with cuDNN and tunes it, in ten minutes.

    python benches/gpu_report.py path/to/wgpu-rnn [SHAPE ...] [--output FOLDER]

It runs `wgpu-rnn check`, times every shape forward in f32, sweeps the worst ratios and times them
again, and then spends what is left on training, f16 weights and unequal lengths. The folder's
report.md is rewritten after each shape. A failure is listed there, and the run goes on; the exit
status is then 1. It needs PyTorch and NumPy, and no Rust.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import contenders
import peers
import torch
from peers import Run
from tables import Table

# The share of the time by whose end each part stops, so that those after it get their turn.
CHECK, FORWARD, SWEEPS, TRAINING, HALVED, UNEQUAL = 0.25, 0.5, 0.72, 0.84, 0.92, 1.0
# One shape may take this long, so that a hang costs no more.
SHAPE_SECONDS = 60.0


@dataclass
class Report:
    folder: Path
    seconds: float
    start: float
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    has_matrices: bool = False

    def left(self, share: float) -> float:
        return self.start + share * self.seconds - time.monotonic()

    def text(self) -> str:
        lines = ["# wgpu-rnn on one GPU", *(f"\n{note}" for note in self.notes)]
        lines += [line for table in self.tables if table.rows for line in table.lines()]
        if self.failures:
            lines += ["\n## Failures\n", *(f"- {text}" for text in self.failures)]
        return "\n".join(lines) + "\n"

    def save(self) -> None:
        draft = self.folder / "report.part"
        draft.write_text(self.text(), encoding="utf-8")
        draft.replace(self.folder / "report.md")

    def attempt(self, what: str, action: Callable[[], None]) -> None:
        print(f"[{time.monotonic() - self.start:.0f} s] {what}", flush=True)
        try:
            action()
        except peers.FAILURES as error:
            self.failures.append(f"{what}: {' '.join(str(error).split())}")
        self.save()

    def each_shape(
        self,
        title: str,
        run: Run,
        shapes: list[str],
        share: float,
        prepare: Callable[[Run, str], Run] = lambda run, _: run,
    ) -> Table:
        """Compares shapes until this share of the time is gone, and gives the table on the device."""
        tables = [
            Table(f"{title}, {contenders.RESIDENT}", "device_seconds"),
            Table(f"{title}, {contenders.HOST_TO_HOST}", "seconds"),
        ]
        self.tables += tables
        for index, shape in enumerate(shapes):
            if self.left(share) <= 0:
                self.notes.append(f"{title}: no time for {', '.join(shapes[index:])}.")
                break
            timed = replace(
                run, deadline=time.monotonic() + min(SHAPE_SECONDS, self.left(1.0))
            )

            def compare(timed: Run = timed, shape: str = shape) -> None:
                peers.compare(prepare(timed, shape), shape, tables)

            self.attempt(f"{title}, {shape}", compare)
        return tables[0]

    def check(self, binary: Path) -> None:
        with open(self.folder / "check.txt", "w+", encoding="utf-8") as log:
            status = subprocess.run(
                [binary, "check"],
                stdout=log,
                stderr=subprocess.STDOUT,
                timeout=max(self.left(CHECK), 1),
                check=False,
            ).returncode
            log.seek(0)
            lines = log.read().splitlines()
        self.notes += [line for line in lines if line.startswith(("adapter", "plan"))]
        self.notes += [
            f"`{line}`"
            for line in lines
            if line.endswith("timed out") and "no patience" not in line
        ]
        self.has_matrices = any("×" in line for line in lines if "planned as" in line)
        if status != 0:
            wrong = [line for line in lines if line.startswith("WRONG")]
            raise contenders.Failure("; ".join(wrong or lines[-1:]))
        self.notes.append("Every kernel matches the reference; see check.txt.")

    def sweep(self, run: Run, shape: str) -> Run:
        """Keeps every trial in sweeps.jsonl, and each shape's best tiles in tuning.json."""
        own, merged = self.folder / "swept.json", self.folder / "tuning.json"
        flags = ("--sweep", "--candidates=3", f"--save-tuning={own}")
        lines = peers.run_ours(replace(run, flags=flags, seconds=0), shape)
        with open(self.folder / "sweeps.jsonl", "a", encoding="utf-8") as log:
            log.writelines(json.dumps(line) + "\n" for line in lines[:-1])
        tiles = json.loads(merged.read_text())["tiles"] if merged.exists() else []
        tiles = json.loads(own.read_text())["tiles"] + tiles
        merged.write_text(json.dumps({"tiles": tiles}, indent=2))
        return replace(run, flags=(f"--tuning={own}",))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("binary", type=Path, help="the wgpu-rnn command")
    add("shapes", nargs="*", metavar="SHAPE", help="in place of the usual list")
    add("--output", type=Path, default=Path("gpu-report"), help="a new or empty folder")
    add("--minutes", type=float, default=9.0, help="after which no shape is begun")
    add(
        "--stand-in",
        action="store_true",
        help="try the script out with PyTorch on the CPU in cuDNN's place",
    )
    arguments = parser.parse_intermixed_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    if not (arguments.stand_in or torch.cuda.is_available()):
        parser.error("PyTorch sees no CUDA device; --stand-in runs without one")
    if arguments.output.is_file() or any(arguments.output.glob("*")):
        parser.error(f"{arguments.output} is not an empty folder")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    report = Report(arguments.output, 60 * arguments.minutes, time.monotonic())
    report.notes.append(contenders.versions())
    if arguments.stand_in:
        report.notes.append("**PyTorch on the CPU stands in for cuDNN: no result.**")
    shapes = arguments.shapes or f"{peers.SHAPES} {peers.GPU_ONLY}".split()
    run = Run(arguments.binary.resolve(), "gpu", rounds=2, seconds=0.05)
    run = replace(run, torch_device="cpu" if arguments.stand_in else "cuda")

    report.attempt("check", lambda: report.check(run.binary))
    forward = report.each_shape("Forward", run, shapes, FORWARD)
    worst_first = sorted(forward.rows, key=lambda shape: forward.ratio(shape) or 0)
    report.each_shape("Forward, tuned", run, worst_first, SWEEPS, report.sweep)
    once = replace(run, rounds=1)
    report.each_shape("Training", replace(once, train=True), shapes, TRAINING)
    halved = replace(
        once, precision="f16", flags=("--cooperative",) * report.has_matrices
    )
    title = " ".join(["Forward with f16 weights", *halved.flags])
    report.each_shape(title, halved, shapes, HALVED)
    report.each_shape("Unequal lengths", replace(once, unequal=True), shapes, UNEQUAL)
    report.save()
    print(report.text())
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()

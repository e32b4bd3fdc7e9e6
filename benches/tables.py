"""The tables of times and ratios that the benchmarks print."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

OURS = "wgpu-rnn"
# Peers that round more coarsely than f32 are shown, but stay out of the plain ratio.
COARSE = ("TF32", "fp16")


@dataclass
class Table:
    """Our time under one key of the binary's JSON, and the peers that it is held against."""

    title: str
    key: str
    rows: dict[str, dict[str, tuple[float, str]]] = field(default_factory=dict)

    def keep(self, shape: str, name: str, seconds: float, variant: str = "") -> None:
        row = self.rows.setdefault(shape, {})
        row[name] = min(row.get(name, (seconds, variant)), (seconds, variant))

    def ratio(self, shape: str, precision: str = "") -> float | None:
        """The time of the fastest peer in f32, or in this coarse precision, over ours."""
        row = self.rows[shape]
        peers = [
            seconds
            for name, (seconds, _) in row.items()
            if name != OURS
            and (name.endswith(precision) if precision else not name.endswith(COARSE))
        ]
        return min(peers) / row[OURS][0] if peers and OURS in row else None

    def lines(self) -> Iterator[str]:
        names = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        columns = {"ratio": {shape: self.ratio(shape) for shape in self.rows}}
        if any(name.endswith("TF32") for name in names):
            columns["ratio against TF32"] = {
                shape: self.ratio(shape, "TF32") for shape in self.rows
            }
        yield f"\n## {self.title}\n"
        yield "| " + " | ".join(["shape", *names, *columns]) + " |"
        yield "|---" + "|--:" * (len(names) + len(columns)) + "|"
        for shape, row in self.rows.items():
            cells = [show(*row[name]) if name in row else "" for name in names]
            for ratios in columns.values():
                cells.append(f"{ratios[shape]:.2f}" if ratios[shape] else "")
            yield "| " + " | ".join([f"`{shape}`", *cells]) + " |"
        for title, ratios in columns.items():
            if known := [ratio for ratio in ratios.values() if ratio]:
                mean = statistics.geometric_mean(known)
                yield f"\nThe {title}: geometric mean {mean:.2f}, worst {min(known):.2f}."


def show(seconds: float, variant: str) -> str:
    scale, unit = (
        (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    )
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}" + (
        f" ({variant})" if variant else ""
    )


def median_seconds(call: Callable[[], None], seconds: float) -> float:
    """Of at least three calls, and of as many as fill this time."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

"""Records an ONNX graph's inputs and ONNX Runtime's outputs beside it, as NAME.io.npz."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime


def strip(graph: onnx.GraphProto) -> None:
    """Exporters note the source lines and paths that made each node."""
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    graph.ClearField("value_info")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                strip(attribute.g)


def record(path: str, inputs: Sequence[np.ndarray]) -> None:
    model = onnx.load(path)
    strip(model.graph)
    onnx.save(model, path)
    session = onnxruntime.InferenceSession(path)
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    outputs = zip(session.get_outputs(), session.run(None, feed))
    arrays: dict[str, Any] = {f"in:{name}": x for name, x in feed.items()}
    arrays |= {f"out:{port.name}": y for port, y in outputs}
    np.savez_compressed(Path(path).with_suffix(".io.npz"), **arrays)

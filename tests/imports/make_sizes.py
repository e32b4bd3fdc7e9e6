"""Writes sizes/: ONNX graphs that compute a number from the shape of their input.

It needs what make_onnx.py needs: python tests/imports/make_sizes.py
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from cases import Cases
from make_onnx import LENGTHS, Net, X, export, lstm, runtime_answer, single_node
from onnx import TensorProto, helper, numpy_helper
from torch import nn

FOLLOWS = "computed from the input's batch size or length"
BOUNDS = "bounds that are computed from the input's size"
Body = Callable[..., Any]


def write(cases: Cases, file: str, body: Body, axes: int = 2, **options: Any) -> Net:
    """The input's first `axes` axes are left open."""
    net = Net(body, rnn=lstm(), fc=nn.Linear(4, 2), table=torch.rand(64))
    names = dict(enumerate(["batch", "time", "features"][:axes]))
    options = options or {
        "dynamo": False,
        "input_names": ["x"],
        "dynamic_axes": {"x": names},
    }
    export(cases.path(file), net, (torch.randn(2, 5, 3),), **options)
    return net


def numbers(cases: Cases) -> None:
    def state(m: Any, x: Any) -> Any:
        h = x.size(1).float().expand(1, x.size(0), 4)
        return m.rnn(x, (h, h))[0]

    def bias(m: Any, x: Any) -> Any:
        return m.rnn(x)[0] @ m.fc.weight.T + x.size(1).float().expand(2)

    bodies: dict[str, Body] = {
        "by_length": lambda m, x: m.fc(m.rnn(x)[0][:, -1]) / x.size(1),
        "by_batch": lambda m, x: m.rnn(x)[0] / x.size(0),
        # Zero at every length below 50.
        "by_fifties": lambda m, x: m.rnn(x)[0] + x.size(1) // 50,
        "looked_up": lambda m, x: m.rnn(x)[0] * m.table[x.size(1)],
        "state": state,
        "bias": bias,
        "weights": lambda m, x: m.rnn(x)[0] @ x.size(1).float().expand(4, 2),
        "width": lambda m, x: m.rnn(x)[0] @ torch.ones(4, x.size(1)),
    }
    for name, body in bodies.items():
        write(cases, f"not_{name}.onnx", body)
        cases.refusal(f"not_{name}.onnx", None, FOLLOWS)
    cases.refusal("not_state.onnx", "LSTM", FOLLOWS)
    cases.refusal("not_bias.onnx", "LSTM,MatMul", FOLLOWS)
    shapes = {"x": {0: "batch", 1: "time"}}
    file = "not_by_length_dynamo.onnx"
    write(cases, file, bodies["by_length"], dynamo=True, dynamic_shapes=shapes)
    cases.refusal(file, None, FOLLOWS)

    def by_features(m: Any, x: Any) -> Any:
        return m.rnn(x / x.size(2))[0]

    def by_units(m: Any, x: Any) -> Any:
        y = m.rnn(x)[0]
        return y / y.size(2)

    for file, net in [
        ("by_features.onnx", write(cases, "by_features.onnx", by_features)),
        ("by_units.onnx", write(cases, "by_units.onnx", by_units, axes=3)),
        ("by_open.onnx", write(cases, "by_open.onnx", by_features, axes=3)),
    ]:
        cases.answer(file, None, X.numpy(), net(X).numpy())


def bounds(cases: Cases) -> None:
    """Each refused bound does nothing at some lengths, such as the odd or the short ones."""
    bodies: dict[str, Body] = {
        "odd": lambda m, x: m.rnn(x[:, : (x.size(1) + 1) // 2 * 2 - 1])[0],
        "late_start": lambda m, x: m.rnn(x[:, x.size(1) // 50 :])[0],
        "early_end": lambda m, x: m.rnn(x)[0][:, x.size(1) // 50 - 1],
        "other_axis": lambda m, x: m.rnn(x[:, : x.size(0) + 2])[0],
        "some_units": lambda m, x: m.rnn(x)[0][:, :, : x.size(1)],
    }
    for name, body in bodies.items():
        write(cases, f"not_{name}.onnx", body)
        cases.refusal(f"not_{name}.onnx", None, BOUNDS)
    for name, body in {
        "batch_mean": lambda m, x: m.rnn(x)[0] - m.rnn(x)[0].mean(0),
        "first_row": lambda m, x: m.rnn(x)[0][:1],
        "viewed_head": lambda m, x: m.fc(m.rnn(x)[0].reshape(x.size(1), x.size(0), -1)),
        "viewed": lambda m, x: m.rnn(x)[0].reshape(x.size(1), x.size(0), -1),
    }.items():
        write(cases, f"not_{name}.onnx", body)
        words = "needs their number" if name == "viewed" else "across the rows"
        cases.refusal(f"not_{name}.onnx", None, words)
    net = write(cases, "from_end.onnx", lambda m, x: m.rnn(x[:, -x.size(1) :])[0])
    cases.answer("from_end.onnx", None, X.numpy(), net(X).numpy())

    file = "fixed_last.onnx"
    net = write(cases, file, lambda m, x: m.rnn(x)[0][:, x.size(1) - 1], dynamo=True)
    cases.answer(file, None, X[:, :5].numpy(), net(X[:, :5]).numpy())


def by_hand(cases: Cases) -> None:
    def with_length() -> onnx.ModelProto:
        model = single_node("GRU")
        for name, value in [("zero", 0), ("two", 2), ("one", 1), ("rows", [3])]:
            model.graph.initializer.append(
                numpy_helper.from_array(np.array(value), name)
            )
        model.graph.node.insert(0, helper.make_node("Shape", ["x"], ["shape"]))
        model.graph.node.insert(1, helper.make_node("Gather", ["shape", "zero"], ["t"]))
        return model

    def branch(operator: str) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(operator, TensorProto.FLOAT, None)
        node = helper.make_node(operator, ["y"], [operator])
        return helper.make_graph([node], operator, [], [output])

    model = with_length()
    branches: dict[str, Any] = {
        "then_branch": branch("Relu"),
        "else_branch": branch("Identity"),
    }
    model.graph.node.append(helper.make_node("Equal", ["t", "two"], ["is_short"]))
    model.graph.node.append(helper.make_node("If", ["is_short"], ["z"], **branches))
    model.graph.output[0].name = "z"
    onnx.save(model, cases.path("not_branch.onnx"))
    cases.refusal("not_branch.onnx", None, FOLLOWS)

    model = with_length()
    model.graph.node.extend(
        [
            helper.make_node("SplitToSequence", ["y", "two"], ["parts"], axis=3),
            helper.make_node("SequenceAt", ["parts", "one"], ["z"]),
        ]
    )
    model.graph.output[0].name = "z"
    onnx.save(model, cases.path("chunks.onnx"))
    cases.answer("chunks.onnx", None, X.numpy(), runtime_answer(model), LENGTHS)

    model = with_length()
    del model.graph.input[1]
    nodes = [
        helper.make_node("Div", ["t", "two"], ["half"]),
        helper.make_node("Mul", ["half", "two"], ["even"]),
        helper.make_node("Add", ["even", "one"], ["odd"]),
        helper.make_node("Expand", ["odd", "rows"], ["each"]),
        helper.make_node("Cast", ["each"], ["lengths"], to=TensorProto.INT32),
    ]
    for index, node in enumerate(nodes, start=2):
        model.graph.node.insert(index, node)
    onnx.save(model, cases.path("not_lengths.onnx"))
    cases.refusal("not_lengths.onnx", None, "sequence_lens")


def time_first_heads(cases: Cases) -> None:
    def heads(m: Any, x: Any) -> Any:
        y = m.rnn(x)[0]
        return m.a(y), m.b(y)

    net = Net(heads, rnn=nn.GRU(3, 4), a=nn.Linear(4, 2), b=nn.Linear(4, 1))
    file = "time_first_heads.onnx"
    export(cases.path(file), net, (torch.randn(5, 2, 3),), dynamo=False)
    y = net(X.transpose(0, 1))[0].transpose(0, 1)
    cases.answer(file, "GRU,a/MatMul", X.numpy(), y.numpy())


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases = Cases("sizes")
    for add in [numbers, bounds, by_hand, time_first_heads]:
        add(cases)
    cases.write()


if __name__ == "__main__":
    main()

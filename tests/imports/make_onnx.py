"""Writes onnx/: graphs from both of PyTorch's exporters, with PyTorch's outputs, and graphs built
by hand for what PyTorch never writes, with ONNX Runtime's.

    pip install torch onnx onnxscript onnxruntime safetensors && python tests/imports/make_onnx.py
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from cases import Cases, features, tokens
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

X = torch.from_numpy(features())
LENGTHS = [6, 4, 1]
RANDOM = np.random.default_rng(0)


class Net(nn.Module):
    def __init__(self, forward: Callable[..., Any], **parts: Any) -> None:
        super().__init__()
        self.body = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x: torch.Tensor, a: Any = None, b: Any = None) -> Any:
        return self.body(self, x, *[value for value in (a, b) if value is not None])


def export(path: str, net: nn.Module, example: tuple[Any, ...], **options: Any) -> None:
    torch.onnx.export(
        net.eval(), example, path, external_data=False, verbose=False, **options
    )
    model = onnx.load(path)
    # Exporters note the source lines and paths that made each node.
    for part in [
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.initializer,
    ]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.graph.ClearField("value_info")
    onnx.save(model, path)


def lstm(layers: int = 1, both: bool = False) -> nn.LSTM:
    return nn.LSTM(3, 4, layers, batch_first=True, bidirectional=both)


def chains() -> dict[str, Net]:
    def both_ends(m: Any, x: Any) -> Any:
        h = m.rnn(x)[1][0]
        return m.fc(torch.cat((h[-2], h[-1]), dim=1))

    def learned(m: Any, x: Any) -> Any:
        h = m.first.expand(-1, x.size(0), -1).contiguous()
        return m.rnn(x, (h, h.detach()))[0]

    def zeros(m: Any, x: Any) -> Any:
        h = torch.zeros(2, x.size(0), 4)
        return m.fc(m.rnn(x, (h, h))[0][:, -1, :]).sigmoid()

    def folded(m: Any, x: Any) -> Any:
        y = m.fc(m.rnn(x)[0].reshape(-1, 4))
        return y.view(x.size(0), -1, 2)

    def halves(m: Any, x: Any) -> Any:
        y = m.rnn(x)[0]
        return y[:, :, :4] + y[:, :, 4:]

    def head(m: Any, x: Any) -> Any:
        return m.head(m.rnn(m.fc(x).tanh())[0])

    def flat_final(m: Any, x: Any) -> Any:
        return m.fc(m.rnn(x)[1].transpose(0, 1).reshape(x.size(0), -1))

    def outer_steps(m: Any, x: Any) -> Any:
        y = m.rnn(x)[0]
        return torch.cat((y[:, -1, :4], y[:, 0, 4:]), 1)

    def top_layer(m: Any, x: Any) -> Any:
        return m.rnn(x)[1][0].view(2, 2, -1, 4)[-1].mean(0)

    def ones(m: Any, x: Any) -> Any:
        h = torch.ones(1, x.size(0), 4)
        return m.rnn(x, (h, torch.zeros_like(h)))[0]

    def fc(inputs: int) -> nn.Linear:
        return nn.Linear(inputs, 2)

    layers = [
        nn.Linear(4, 3),
        nn.LeakyReLU(0.2),
        nn.Dropout(),
        nn.Linear(3, 3, bias=False),
    ]
    gru = nn.GRU(3, 4, batch_first=True, bidirectional=True)
    return {
        "final": Net(lambda m, x: m.fc(m.rnn(x)[1][0][-1]), rnn=lstm(2), fc=fc(4)),
        "final_squeezed": Net(
            lambda m, x: m.fc(m.rnn(x)[1][0].squeeze(0)), rnn=lstm(), fc=fc(4)
        ),
        "final_view": Net(
            lambda m, x: m.fc(m.rnn(x)[1][0].view(-1, 4)), rnn=lstm(), fc=fc(4)
        ),
        "final_both": Net(both_ends, rnn=lstm(2, both=True), fc=fc(8)),
        "final_flat": Net(flat_final, rnn=gru, fc=fc(8)),
        "learned_state": Net(
            learned, rnn=lstm(2), first=nn.Parameter(torch.randn(2, 1, 4))
        ),
        "last": Net(zeros, rnn=lstm(2), fc=fc(4)),
        "last_after_head": Net(
            lambda m, x: m.fc(m.rnn(x)[0])[:, -1], rnn=gru, fc=fc(8)
        ),
        "folded": Net(folded, rnn=lstm(), fc=fc(4)),
        "summed": Net(halves, rnn=gru),
        "outer_steps": Net(outer_steps, rnn=gru),
        "top_layer": Net(top_layer, rnn=lstm(2, both=True)),
        "one_direction": Net(lambda m, x: m.rnn(x)[1][-1], rnn=gru),
        "ones": Net(ones, rnn=lstm()),
        "scaled": Net(lambda m, x: m.rnn((x - 0.5) / 2)[0] * 3, rnn=gru),
        "head": Net(
            head,
            fc=nn.Linear(3, 3),
            rnn=lstm(),
            head=nn.Sequential(*layers, nn.ELU(), nn.Softmax(-1)),
        ),
    }


def exported(cases: Cases) -> None:
    """Each graph is traced at another batch size and length than it is checked at."""
    example = torch.randn(2, 5, 3)
    dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}

    def check(
        name: str, net: Net, example: Any = (example,), x: Any = X, **options: Any
    ) -> None:
        export(cases.path(f"{name}.onnx"), net, example, **{"dynamo": False, **options})
        cases.answer(f"{name}.onnx", None, x.numpy(), net(x).numpy())

    for index, (name, net) in enumerate(chains().items()):
        opset = [11, 13, 17, 20, 9][index % 5]
        check(name, net, opset_version=opset, **dynamic)
        check(f"{name}_dynamo", net, dynamo=True)
        check(f"{name}_batch1", net, (example[:1],), opset_version=14)

    plain = Net(
        lambda m, x: m.fc(m.rnn(x)[0]), rnn=lstm(2, both=True), fc=nn.Linear(8, 2)
    )
    for opset in [9, 10, 12]:
        check(
            f"unfolded_{opset}", plain, opset_version=opset, do_constant_folding=False
        )
    check("one_frame_dynamo", plain, (example[:1, :1],), dynamo=True, opset_version=22)
    check(
        "square_dynamo", plain, (torch.randn(8, 8, 3),), dynamo=True, opset_version=18
    )
    shapes = {"x": {0: torch.export.Dim("batch"), 1: torch.export.Dim("time")}}
    check("dynamic_dynamo", chains()["last"], dynamo=True, dynamic_shapes=shapes)
    check("unoptimised_dynamo", plain, dynamo=True, optimize=False)
    check("as_inputs", plain, keep_initializers_as_inputs=True)
    relu = nn.RNN(
        3, 4, 2, nonlinearity="relu", batch_first=True, bias=False, bidirectional=True
    )
    check("relu", Net(lambda m, x: m.rnn(x)[0], rnn=relu))
    check("flipped", Net(lambda m, x: m.rnn(x.flip(1))[0], rnn=lstm()))
    cases.answer("head.onnx", "fc/MatMul:tanh,LSTM", X.numpy(), head_start(cases))

    mono = Net(lambda m, x: m.rnn(x[..., None])[0], rnn=nn.GRU(1, 2, batch_first=True))
    export(cases.path("mono.onnx"), mono, (example[..., 0],), dynamo=False, **dynamic)
    cases.answer("mono.onnx", None, X[..., :1].numpy(), mono(X[..., 0]).numpy())

    ids = torch.from_numpy(tokens())
    tagger = Net(
        lambda m, x: m.fc(m.rnn(m.embed(x))[0]).log_softmax(-1),
        embed=nn.Embedding(9, 3),
        rnn=lstm(),
        fc=nn.Linear(4, 5),
    )
    check("tagger", tagger, (ids[:2, :5],), ids, opset_version=11, **dynamic)
    check("tagger_dynamo", tagger, (ids[:2, :5],), ids, dynamo=True)

    time_first = Net(
        lambda m, x: m.fc(m.rnn(x)[0][-1]), rnn=nn.GRU(3, 4), fc=nn.Linear(4, 2)
    )
    unbatched = Net(lambda m, x: m.rnn(x)[0], rnn=nn.GRU(3, 4))
    state = torch.zeros(2, 2, 4)
    stateful = Net(lambda m, x, h, c: m.rnn(x, (h, c)), rnn=lstm(2))
    for dynamo, ending in [(False, ".onnx"), (True, "_dynamo.onnx")]:
        export(cases.path(f"time_first{ending}"), time_first, (example,), dynamo=dynamo)
        cases.answer(
            f"time_first{ending}",
            None,
            X.numpy(),
            time_first(X.transpose(0, 1)).numpy(),
        )
        export(
            cases.path(f"states{ending}"),
            stateful,
            (example, state, state + 1),
            dynamo=dynamo,
        )
        cases.answer(f"states{ending}", None, X.numpy(), stateful.rnn(X)[0].numpy())
    export(cases.path("unbatched.onnx"), unbatched, (example[0],), dynamo=False)
    cases.answer(
        "unbatched.onnx",
        None,
        X.numpy(),
        unbatched(X.transpose(0, 1)).transpose(0, 1).numpy(),
    )

    def packed(m: Any, x: Any, lengths: Any) -> Any:
        rows = pack_padded_sequence(
            x, lengths, batch_first=True, enforce_sorted=m.ordered
        )
        return pad_packed_sequence(m.rnn(rows)[0], batch_first=True)[0]

    for ordered, file in [(True, "packed.onnx"), (False, "packed_unsorted.onnx")]:
        net = Net(packed, rnn=lstm(2, both=True), ordered=ordered)
        export(
            cases.path(file),
            net,
            (example, torch.tensor([5, 3])),
            dynamo=False,
            **dynamic,
        )
        lengths = LENGTHS if ordered else [2, 6, 3]
        cases.answer(
            file, None, X.numpy(), net(X, torch.tensor(lengths)).numpy(), lengths
        )


def head_start(cases: Cases) -> np.ndarray:
    """What ONNX Runtime has after the first two layers of head.onnx."""
    model = onnx.load(cases.path("head.onnx"))
    name = next(node.output[0] for node in model.graph.node if node.op_type == "LSTM")
    model.graph.output.append(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    )
    y = onnxruntime.InferenceSession(model.SerializeToString()).run(
        [name], {"x": X.numpy()}
    )[0]
    return y[:, 0].transpose(1, 0, 2)


def graphs(cases: Cases) -> None:
    """Each of these would give a wrong answer if the step in question were skipped."""

    def write(file: str, body: Callable[..., Any]) -> Net:
        net = Net(
            body, rnn=lstm(), other=lstm(), fc=nn.Linear(4, 3), wide=nn.Linear(20, 2)
        )
        export(cases.path(file), net, (torch.randn(2, 5, 3),), dynamo=False)
        return net

    bodies: dict[str, Callable[..., Any]] = {
        "residual": lambda m, x: m.fc(m.rnn(x)[0]) + x,
        "mean": lambda m, x: m.rnn(x)[0].mean(1),
        "first_step": lambda m, x: m.rnn(x)[0][:, 0],
        "some_steps": lambda m, x: m.rnn(x[:, :3])[0],
        "softmax_over_time": lambda m, x: m.rnn(x)[0].softmax(1),
        "flat_time": lambda m, x: m.wide(m.rnn(x)[0].flatten(1)),
        "cell_state": lambda m, x: m.rnn(x)[1][1][0],
        "carried_state": lambda m, x: m.other(x, m.rnn(x)[1])[0],
    }
    for name, body in bodies.items():
        net, x = write(f"{name}.onnx", body), X[:, :5] if name == "flat_time" else X
        cases.answer(f"{name}.onnx", None, x.numpy(), net(x).numpy())

    across_rows: dict[str, tuple[Callable[..., Any], str]] = {
        "flipped_rows": (lambda m, x: m.rnn(x.flip(0))[0], "time"),
        "scrambled": (lambda m, x: m.rnn(x.reshape(5, 2, 3))[0], "across the rows"),
        "crossed": (lambda m, x: m.other(m.fc(m.rnn(x)[0]).transpose(0, 1))[0], "time"),
    }
    for name, (body, word) in across_rows.items():
        write(f"not_{name}.onnx", body)
        cases.refusal(f"not_{name}.onnx", None, word)


def single_node(kind: str, directions: int = 1, **attributes: Any) -> onnx.ModelProto:
    rows = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = {"W": (rows, 3), "R": (rows, 4), "B": (2 * rows,), "h": (1, 4)}
    inputs = ["x", "W", "R", "B", "lengths", "h_rows"]
    if kind == "LSTM":
        shapes |= {"P": (12,)}
        inputs += ["h_rows", "P"]
    weights = [
        numpy_helper.from_array(
            RANDOM.uniform(-1, 1, (directions, *shape)).astype("f4"), name
        )
        for name, shape in shapes.items()
    ]
    weights.append(numpy_helper.from_array(np.array([1, 3, 1]), "repeats"))
    nodes = [
        helper.make_node("Tile", ["h", "repeats"], ["h_rows"]),
        helper.make_node(kind, inputs, ["y"], "rnn", hidden_size=4, **attributes),
    ]
    graph_inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["time", 3, 3]),
        helper.make_tensor_value_info("lengths", TensorProto.INT32, [3]),
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "one_node", graph_inputs, [output], weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8
    )


def runtime_answer(model: onnx.ModelProto) -> np.ndarray:
    feed = {"x": X.numpy().transpose(1, 0, 2), "lengths": np.array(LENGTHS, np.int32)}
    y = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
    return y.transpose(2, 0, 1, 3).reshape(3, 6, -1)


def attributes(cases: Cases) -> None:
    both = {"directions": 2, "direction": "bidirectional"}
    mixed = ["HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "LeakyRelu", "Elu"]
    parameters = {
        "activation_alpha": [0.3, 1.5, 0.1, 0.7],
        "activation_beta": [0.4, 0.6],
    }
    nodes: dict[str, tuple[str, dict[str, Any]]] = {
        "peepholes": ("LSTM", {"direction": "reverse"}),
        "coupled": ("LSTM", {"input_forget": 1}),
        "clipped": ("GRU", {"clip": 0.5, "linear_before_reset": 1}),
        "reset_before": ("GRU", both),
        "activations": ("LSTM", {**both, **parameters, "activations": mixed}),
        "default_slopes": ("GRU", {"activations": ["HardSigmoid", "LeakyRelu"]}),
        "softplus": ("RNN", {**both, "activations": ["Softplus", "Relu"]}),
    }
    for name, (kind, options) in nodes.items():
        model = single_node(kind, **options)
        onnx.save(model, cases.path(f"{name}.onnx"))
        cases.answer(f"{name}.onnx", None, X.numpy(), runtime_answer(model), LENGTHS)
    cases.refusal("softplus.onnx", "rnn:tanh", "records")
    onnx.save(single_node("GRU", novelty=1), cases.path("not_attribute.onnx"))
    cases.refusal("not_attribute.onnx", None, "novelty")


def scans(cases: Cases) -> None:
    """A Scan as a recurrent layer, on steps that a ReverseSequence turns around and back."""
    shapes = {"W": (3, 4), "R": (4, 4), "B": (4,), "h0": (3, 4)}
    values = {name: RANDOM.uniform(-1, 1, shape) for name, shape in shapes.items()}
    values["h0"][1:] = values["h0"][0]
    weights = [numpy_helper.from_array(it.astype("f4"), n) for n, it in values.items()]
    node = helper.make_node

    def ports(*names: str) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names
        ]

    for name, last in [("elman", "Identity"), ("gated", "Mul")]:
        steps = [
            node("MatMul", ["step", "W"], ["a"]),
            node("MatMul", ["h", "R"], ["b"]),
            node("Sum", ["a", "b", "B"], ["sum"]),
            node("Tanh", ["sum"], ["n"]),
            node("Sigmoid", ["a"], ["gate"]),
            node(last, ["n", "gate"][: 1 + (last == "Mul")], ["next"]),
            node("Identity", ["next"], ["shown"]),
        ]
        body = helper.make_graph(
            steps, "body", ports("h", "step"), ports("next", "shown")
        )
        model = single_node("RNN")
        del model.graph.node[:], model.graph.initializer[:]
        model.graph.initializer.extend(weights)
        model.graph.node.extend(
            [
                node("Cast", ["lengths"], ["wide"], to=TensorProto.INT64),
                node("ReverseSequence", ["x", "wide"], ["turned"]),
                node(
                    "Scan",
                    ["h0", "turned"],
                    ["h_n", "all"],
                    body=body,
                    num_scan_inputs=1,
                ),
                node("ReverseSequence", ["all", "wide"], ["back"]),
                node("Constant", [], ["axis"], value_ints=[1]),
                node("Unsqueeze", ["back", "axis"], ["y"]),
            ]
        )
        onnx.save(model, cases.path(f"scan_{name}.onnx"))
        cases.answer(
            f"scan_{name}.onnx", None, X.numpy(), runtime_answer(model), LENGTHS
        )


def storage(cases: Cases) -> None:
    for name, kind in [
        ("floats", "FLOAT"),
        ("doubles", "DOUBLE"),
        ("halves", "FLOAT16"),
    ]:
        model = single_node("GRU")
        for weight in model.graph.initializer[:3]:
            rounded = numpy_helper.to_array(weight).astype("f2")
            weight.CopyFrom(numpy_helper.from_array(rounded.astype("f4"), weight.name))
        y = runtime_answer(model)
        for weight in model.graph.initializer[:3]:
            values = numpy_helper.to_array(weight).flatten().tolist()
            typed = helper.make_tensor(
                "", getattr(TensorProto, kind), weight.dims, values
            )
            model.graph.node.insert(
                0, helper.make_node("Constant", [], [weight.name], value=typed)
            )
        del model.graph.initializer[:3]
        onnx.save(model, cases.path(f"{name}.onnx"))
        cases.answer(f"{name}.onnx", None, X.numpy(), y, LENGTHS)

    model = single_node("LSTM")
    cases.answer("external.onnx", None, X.numpy(), runtime_answer(model), LENGTHS)
    external: dict[str, Any] = {"location": "external.data", "size_threshold": 64}
    onnx.save(
        model, cases.path("external.onnx"), save_as_external_data=True, **external
    )
    model.graph.initializer[0].external_data[0].value = "../cases.py"
    onnx.save(model, cases.path("not_in_folder.onnx"))
    cases.refusal("not_in_folder.onnx", None, "outside the model's folder")

    model = single_node("LSTM")
    cases.answer("branch.onnx", "rnn", X.numpy(), runtime_answer(model), LENGTHS)
    inner = helper.make_graph(model.graph.node, "inner", [], model.graph.output)
    other = helper.make_graph(
        [helper.make_node("Identity", ["x"], ["y"])], "other", [], inner.output
    )
    del model.graph.node[:]
    model.graph.node.append(
        helper.make_node("If", ["flag"], ["z"], then_branch=inner, else_branch=other)
    )
    model.graph.input.append(
        helper.make_tensor_value_info("flag", TensorProto.BOOL, [])
    )
    model.graph.output[0].name = "z"
    onnx.save(model, cases.path("branch.onnx"))
    cases.refusal("branch.onnx", None, "If")


def skipped(cases: Cases) -> None:
    """Nodes that do nothing to the example, and something to other inputs."""
    example = torch.randn(2, 4, 3)
    dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}
    bodies: dict[str, Callable[..., Any]] = {
        "last_four": lambda m, x: m.rnn(x[:, -4:])[0],
        "first_four": lambda m, x: m.rnn(x[:, :4])[0],
        "first_four_out": lambda m, x: m.rnn(x)[0][:, :4],
        "fourth_step": lambda m, x: m.rnn(x)[0][:, 3],
    }
    for name, body in bodies.items():
        net, file = Net(body, rnn=lstm()), f"{name}.onnx"
        export(cases.path(file), net, (example,), dynamo=False)
        # A bound at the example's length may have been the length, so the model takes no other.
        x = X if name == "last_four" else X[:, :4]
        cases.answer(file, None, x.numpy(), net(x).numpy())
    window = Net(lambda m, x: m.rnn(x[:, -5:])[0], rnn=lstm())
    export(cases.path("window.onnx"), window, (example,), dynamo=False, **dynamic)
    cases.answer("window.onnx", None, X.numpy(), window(X).numpy())
    first = Net(lambda m, x: m.rnn(x)[0][:, 0], rnn=lstm())
    export(cases.path("only_step.onnx"), first, (example[:, :1],), dynamo=False)
    cases.answer("only_step.onnx", None, X[:, :1].numpy(), first(X[:, :1]).numpy())

    harmless: dict[str, Callable[..., Any]] = {
        "computed_last": lambda m, x: m.rnn(x)[0][:, x.size(1) - 1],
        "computed_whole": lambda m, x: m.rnn(x[:, : x.size(1)])[0],
    }
    for name, body in harmless.items():
        net, file = Net(body, rnn=lstm()), f"{name}.onnx"
        export(cases.path(file), net, (example,), dynamo=False, **dynamic)
        cases.answer(file, None, X.numpy(), net(X).numpy())
    row = Net(lambda m, x: m.rnn(x[:1])[0][0], rnn=lstm())
    export(cases.path("only_row.onnx"), row, (example[:1],), dynamo=False)
    cases.answer("only_row.onnx", None, X.numpy(), row.rnn(X)[0].numpy())

    ids = torch.from_numpy(tokens())
    for name, kind, words in [
        ("bool", torch.bool, "something other than one token"),
        ("uint8", torch.uint8, "casts the tokens to uint8"),
    ]:
        net = Net(
            lambda m, x: m.rnn(m.embed(x.to(m.kind).long()))[0],
            embed=nn.Embedding(9, 3),
            rnn=lstm(),
            kind=kind,
        )
        export(cases.path(f"not_{name}_tokens.onnx"), net, (ids,), dynamo=False)
        cases.refusal(f"not_{name}_tokens.onnx", None, words)

    projected = nn.LSTM(3, 5, proj_size=3, batch_first=True)
    states = (torch.zeros(1, 2, 3), torch.zeros(1, 2, 5))
    net = Net(lambda m, x, *state: m.rnn(x, state or None)[0], rnn=projected)
    for name, inputs in [("zero", (example,)), ("fed", (example, *states))]:
        file = f"not_projected_{name}.onnx"
        export(cases.path(file), net, inputs, dynamo=True)
        cases.refusal(file, None, "initial_c")

    def edited(name: str, words: str, model: onnx.ModelProto) -> None:
        onnx.save(model, cases.path(f"not_{name}.onnx"))
        cases.refusal(f"not_{name}.onnx", None, words)

    edited("gru_attribute", "`input_forget`", single_node("GRU", input_forget=1))
    model = single_node("GRU", activations=["Sigmoid", "Tanh", "Relu"])
    edited("spare_activation", "more activations", model)
    model = single_node("GRU")
    model.graph.node[1].input.append("h_rows")
    edited("spare_input", "more than the 6 inputs", model)
    model = single_node("GRU")
    model.graph.node.append(helper.make_node("Relu", ["y"], ["z"], max_value=6.0))
    model.graph.output[0].name = "z"
    edited("relu_attribute", "`max_value`", model)


def causes(cases: Cases) -> None:
    example = torch.randn(2, 5, 3)

    def several(m: Any, x: Any) -> Any:
        y = m.rnn(m.conv(x.transpose(1, 2)).transpose(1, 2))[0]
        return m.fc(y.cumsum(1).cumsum(2).sin())

    net = Net(several, conv=nn.ConvTranspose1d(3, 3, 1), rnn=lstm(), fc=nn.Linear(4, 2))
    export(cases.path("not_several.onnx"), net, (example,), dynamo=False)

    def policy(m: Any, x: Any) -> Any:
        y = m.rnn(m.front(x))[0]
        return m.actor(y).tanh(), m.critic(y) * 2

    # Every width is 4, so the widths give no order.
    front = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU())
    net = Net(
        policy,
        front=front,
        rnn=nn.GRU(4, 4, batch_first=True),
        actor=nn.Linear(4, 4),
        critic=nn.Linear(4, 1),
    )
    names = {"output_names": ["action", "value"]}
    export(cases.path("policy.onnx"), net, (example,), dynamo=False, **names)
    layers = "front.0/MatMul:relu,front.2/MatMul:relu,GRU,actor/MatMul:tanh"
    for choice in [layers, None]:
        cases.answer("policy.onnx", choice, X.numpy(), net(X)[0].numpy())

    def one_head(m: Any, x: Any) -> Any:
        y = m.rnn(x)[0]
        return y.cumsum(1), y.tanh()

    net = Net(one_head, rnn=lstm())
    export(cases.path("not_one_head.onnx"), net, (example,), dynamo=False, **names)
    cases.refusal("not_one_head.onnx", None, "--outputs value")

    def unrolled(m: Any, x: Any) -> Any:
        h = None
        for step in x.unbind(1):
            h = m.cell(step, h)
        return h

    net = Net(unrolled, cell=nn.GRUCell(3, 2))
    export(cases.path("not_cell.onnx"), net, (example,), dynamo=False)
    cases.refusal("not_cell.onnx", None, "Cell module")

    net = Net(lambda m, x: m.rnn(x[None])[0][0], rnn=nn.GRU(3, 4))
    export(cases.path("one_step.onnx"), net, (example[0],), dynamo=False)
    y = net.rnn(X.transpose(0, 1))[0].transpose(0, 1)
    cases.answer("one_step.onnx", None, X.numpy(), y.numpy())

    # The quantiser leaves a GRU as it is, and changes the layers around it.
    quantize_dynamic(cases.path("policy.onnx"), cases.path("not_float.onnx"))
    cases.refusal("not_float.onnx", None, "quantised model")


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases = Cases("onnx")
    for add in [exported, graphs, attributes, scans, storage, skipped, causes]:
        add(cases)
    cases.write()


if __name__ == "__main__":
    main()

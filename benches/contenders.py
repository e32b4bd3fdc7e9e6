"""The peers of `peers.py`, each on the same seeded PyTorch stack and in its fastest layout."""

import copy
import functools
import importlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

# Importing OpenVINO reports to its maker unless this package is missing, and ONNX Runtime may too.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The ends of the tables' titles.
THREADS = "with each peer's best thread count in brackets"
RESIDENT = "input and output on the device"
HOST_TO_HOST = "host to host"
WEBGPU = "host to host beside ONNX Runtime's WebGPU provider"

MODULES = {"rnn": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}
# Where each of ONNX's gates lies in PyTorch's weights.
ONNX_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}
# The largest error of a peer in f32, and of one that rounds more coarsely.
EXACT, COARSE = 1e-4, 3e-2


class Failure(RuntimeError):
    """A contender gave a wrong result, or none."""


@dataclass
class Contender:
    table: str
    name: str
    variant: str
    call: Callable[[], Any]
    # Sets what is global to the peer's library.
    prepare: Callable[[], None] = lambda: None


class Problem:
    """A stack, a time-first input, and the right answer for the first and last row."""

    def __init__(self, shape: str, lengths: list[int] | None, train: bool) -> None:
        self.cell, sizes, *both = shape.split(":")
        inputs, self.hidden, self.layers, batch, steps = map(int, sizes.split(","))
        self.shape, self.lengths, self.train, self.both = (
            shape,
            lengths,
            train,
            bool(both),
        )
        torch.manual_seed(0)
        self.module = MODULES[self.cell](
            inputs, self.hidden, self.layers, bidirectional=self.both
        )
        self.x = torch.rand(steps, batch, inputs) * 2 - 1
        self.rows = [0, batch - 1]
        exact = copy.deepcopy(self.module).double()
        with torch.no_grad():
            self.expected = [
                exact(self.x[: lengths[row] if lengths else steps, row].double())[
                    0
                ].numpy()
                for row in self.rows
            ]

    def check(
        self, contender: Contender, output: Any, tolerance: float = EXACT
    ) -> Contender:
        """`output` is the contender's, [time, batch, features]."""
        if isinstance(output, PackedSequence):
            output = pad_packed_sequence(output)[0]
        if isinstance(output, torch.Tensor):
            output = output.detach().float().cpu().numpy()
        for row, expected in zip(self.rows, self.expected, strict=True):
            error = np.abs(output[: len(expected), row] - expected).max()
            if not error <= tolerance:
                raise Failure(f"{contender.name} is off by {error:.1e}")
        return contender

    def onnx(self) -> bytes:
        """One fused node a layer, with every size fixed."""
        from onnx import TensorProto, helper, numpy_helper

        steps, batch, _ = self.x.shape
        width = self.hidden * (1 + self.both)
        weights, gates = self.module.state_dict(), ONNX_GATES[self.cell]
        constants = {"merged": np.array([steps, batch, width])}
        if self.lengths:
            constants["lengths"] = np.array(self.lengths, np.int32)

        def stacked(name: str) -> Any:
            arrays = [
                weights[name + end].numpy() for end in ["", "_reverse"][: 1 + self.both]
            ]
            blocks = [np.split(array, len(gates)) for array in arrays]
            return np.stack(
                [np.concatenate([block[gate] for gate in gates]) for block in blocks]
            )

        options: dict[str, Any] = {"hidden_size": self.hidden}
        options |= {"direction": "bidirectional"} if self.both else {}
        options |= {"linear_before_reset": 1} if self.cell == "gru" else {}
        nodes = []
        for layer in range(self.layers):
            biases = [stacked(f"bias_{side}_l{layer}") for side in ("ih", "hh")]
            constants[f"W{layer}"] = stacked(f"weight_ih_l{layer}")
            constants[f"R{layer}"] = stacked(f"weight_hh_l{layer}")
            constants[f"B{layer}"] = np.concatenate(biases, 1)
            inputs = [f"{name}{layer}" for name in "xWRB"] + (
                ["lengths"] if self.lengths else []
            )
            y = f"y{layer}"
            nodes.append(helper.make_node(self.cell.upper(), inputs, [y], **options))
            if self.both:
                nodes.append(
                    helper.make_node(
                        "Transpose", [y], [y := f"{y}t"], perm=[0, 2, 1, 3]
                    )
                )
            nodes.append(helper.make_node("Reshape", [y, "merged"], [f"x{layer + 1}"]))
        graph = helper.make_graph(
            nodes,
            "stack",
            [
                helper.make_tensor_value_info(
                    "x0", TensorProto.FLOAT, list(self.x.shape)
                )
            ],
            [helper.make_tensor_value_info(f"x{self.layers}", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
        )
        return bytes(model.SerializeToString())


def installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) for module in modules)


def versions() -> str:
    names = [name for name in ("torch", "onnxruntime", "openvino") if installed(name)]
    found = [f"{name} {importlib.import_module(name).__version__}" for name in names]
    if torch.cuda.is_available():
        found.append(
            f"cuDNN {torch.backends.cudnn.version()} on {torch.cuda.get_device_name()}"
        )
    return "Peers: " + ", ".join(found)


def torch_call(problem: Problem, module: torch.nn.Module, x: Any) -> Any:
    """The output; in training, the gradients of its sum too."""
    with torch.inference_mode(not problem.train):
        y = module(x)[0]
        if problem.train:
            total = (y.data if isinstance(y, PackedSequence) else y).sum()
            torch.autograd.grad(total, list(module.parameters()))
        return y


def packed(problem: Problem, x: torch.Tensor) -> Any:
    lengths = problem.lengths
    return (
        pack_padded_sequence(x, torch.tensor(lengths), enforce_sorted=False)
        if lengths
        else x
    )


def pytorch(problem: Problem, threads: int) -> Iterator[Contender]:
    inputs = {str(threads): packed(problem, problem.x)}
    if problem.lengths and not problem.both:
        # Packing leaves oneDNN's fast path, and one direction can simply run over its padding.
        inputs[f"{threads}, padded"] = problem.x
    for variant, x in inputs.items():
        call = functools.partial(torch_call, problem, problem.module, x)
        prepare = functools.partial(torch.set_num_threads, threads)
        yield problem.check(
            Contender(THREADS, "PyTorch", variant, call, prepare), call()
        )


@functools.lru_cache(1)
def quantized(model: bytes, **settings: Any) -> bytes:
    """ONNX Runtime's dynamic int8, which takes LSTMs and matrix products."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_dynamic(onnx.load_from_string(model), path, **settings)
        return path.read_bytes()


def onnx_runtime(
    problem: Problem, options: Any, table: str, variant: str, int8: bool = False
) -> Contender:
    import onnxruntime

    model = quantized(problem.onnx()) if int8 else problem.onnx()
    session = onnxruntime.InferenceSession(model, options)
    # Bound arrays spare the conversions of `session.run`.
    x, binding = problem.x.numpy(), session.io_binding()
    y = np.full((*x.shape[:2], problem.expected[0].shape[1]), np.nan, np.float32)
    binding.bind_cpu_input("x0", x)
    binding.bind_ortvalue_output(
        f"x{problem.layers}", onnxruntime.OrtValue.ortvalue_from_numpy(y)
    )

    def call() -> Any:
        session.run_with_iobinding(binding)
        return y

    def with_transfers() -> Any:
        """A binding would upload the input only once."""
        return session.run(None, {"x0": x})[0]

    name = "ONNX Runtime int8" if int8 else "ONNX Runtime"
    contender = Contender(
        table, name, variant, with_transfers if table == WEBGPU else call
    )
    # Without VNNI its sums saturate, so its int8 is held only to the size of the outputs.
    return problem.check(contender, contender.call(), 1.0 if int8 else EXACT)


def openvino(problem: Problem, threads: int, precision: str) -> Contender:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    settings |= {"PERFORMANCE_HINT": "LATENCY"}
    model = core.compile_model(core.read_model(problem.onnx()), "CPU", settings)
    request = model.create_infer_request()
    request.set_input_tensor(openvino.Tensor(problem.x.numpy()))
    call = functools.partial(request.infer, share_outputs=True)
    contender = Contender(THREADS, f"OpenVINO {precision}", str(threads), call)
    return problem.check(contender, call()[0], EXACT if precision == "f32" else COARSE)


def openvino_default() -> str:
    """The precision that it takes unasked: bf16 where the processor has it."""
    import openvino

    hint = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    return str(hint.get_type_name())


def on_cpu(problem: Problem, most_threads: int, precision: str) -> list[Contender]:
    entered: list[Contender] = []
    for threads in sorted({min(2**power, most_threads) for power in range(12)}):
        entered += pytorch(problem, threads)
        if not problem.train and installed("onnx", "onnxruntime"):
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            entered += [
                onnx_runtime(problem, options, THREADS, str(threads), int8)
                for int8 in {False, precision == "int8" and problem.cell == "lstm"}
            ]
        if not problem.train and installed("onnx", "openvino"):
            hints = {"f32", "f32" if precision == "f32" else openvino_default()}
            entered += [openvino(problem, threads, hint) for hint in sorted(hints)]
    return entered


def cudnn(problem: Problem, device: str) -> Iterator[Contender]:
    """On the device `cpu`, PyTorch's own kernels stand in, so that the scripts can be tried out."""
    peer = "cuDNN" if device == "cuda" else "stand-in"
    yield from on_device(problem, device, f"{peer} f32", torch.float32, "ieee")
    yield from on_device(problem, device, f"{peer} TF32", torch.float32, "tf32")
    yield from on_device(problem, device, f"{peer} fp16", torch.float16, "tf32")


def on_device(
    problem: Problem, device: str, name: str, dtype: torch.dtype, precision: str
) -> Iterator[Contender]:
    module = copy.deepcopy(problem.module).to(device, dtype)
    module.flatten_parameters()
    host = problem.x.to(dtype)
    resident = packed(problem, host.to(device))

    def prepare() -> None:
        # In PyTorch 2.9 a submodule hides `cudnn.rnn.fp32_precision`; this works in every version.
        torch.backends.cudnn.allow_tf32 = precision == "tf32"

    def resident_call() -> Any:
        y = torch_call(problem, module, resident)
        torch.get_device_module(device).synchronize()
        return y

    def host_to_host() -> Any:
        y = torch_call(problem, module, packed(problem, host.to(device)))
        return (pad_packed_sequence(y)[0] if problem.lengths else y).detach().cpu()

    prepare()
    tolerance = EXACT if name.endswith(" f32") else COARSE
    for table, call in [(RESIDENT, resident_call), (HOST_TO_HOST, host_to_host)]:
        yield problem.check(
            Contender(table, name, "", call, prepare), call(), tolerance
        )


@functools.cache
def webgpu_devices() -> list[Any]:
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    onnxruntime.register_execution_provider_library(
        "webgpu", provider.get_library_path()
    )
    devices = onnxruntime.get_ep_devices()
    return [device for device in devices if device.ep_name == provider.get_ep_name()][
        :1
    ]


def on_webgpu(problem: Problem) -> Iterator[Contender]:
    # The provider has no Elman layer, and would run one on the CPU in silence.
    runs = not problem.train and problem.cell != "rnn"
    if (
        runs
        and installed("onnx", "onnxruntime", "onnxruntime_ep_webgpu")
        and webgpu_devices()
    ):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.add_provider_for_devices(webgpu_devices(), {})
        yield onnx_runtime(problem, options, WEBGPU, "")

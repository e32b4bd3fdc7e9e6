"""Writes tensorflow2_graphs/ or tensorflow3_graphs/, by the Keras that is installed: the models of
make_keras_graphs.py and some with loops, through tf2onnx.

    pip install tensorflow-cpu tf2onnx onnxruntime safetensors
    python tests/imports/make_tensorflow_graphs.py

For Keras 2, install 'tensorflow-cpu==2.15.*' and 'onnx==1.16.*'.
"""

from typing import Any

import keras
import make_keras_graphs as models
import tf2onnx
from cases import Cases
from graphs import record
from keras import layers
from make_keras import MAJOR, STEPS, chain


def elman_stack() -> Any:
    return chain(
        layers.SimpleRNN(4, "relu", **STEPS),
        layers.Bidirectional(layers.SimpleRNN(3, **STEPS)),
        layers.GRU(2, reset_after=False, go_backwards=True),
    )


def both_ways() -> Any:
    return chain(
        layers.Bidirectional(layers.GRU(3, **STEPS), "sum"),
        layers.Bidirectional(layers.LSTM(2, **STEPS)),
        layers.Dense(2, "swish"),
        layers.LayerNormalization(),
        shape=(12, 3),
    )


class MinimalGatedCell(layers.Layer):
    """A cell that is not built in, with a norm inside."""

    state_size = 4

    def build(self, shape: Any) -> None:
        self.gate, self.candidate = layers.Dense(4, "sigmoid"), layers.Dense(4)
        self.norm = layers.LayerNormalization()
        for layer in [self.gate, self.candidate]:
            layer.build((None, shape[-1] + 4))
        self.norm.build((None, 4))

    def call(self, x: Any, states: Any) -> Any:
        (h,) = states
        f = self.gate(layers.concatenate([x, h]))
        n = self.norm(self.candidate(layers.concatenate([x, f * h])))
        h = (1 - f) * h + f * keras.activations.tanh(n)
        return h, [h]


def own_cell() -> Any:
    return chain(layers.RNN(MinimalGatedCell(), **STEPS), layers.Dense(2))


def joined_masks() -> Any:
    """Before 3.16, Keras writes out what its merges make of masks."""
    x, extra = models.words(), models.series(7, name="extra")
    a, b = (layers.Embedding(9, 3, mask_zero=True)(x) for _ in range(2))
    both = layers.concatenate([layers.add([layers.add([a, b]), a]), b])
    half = layers.concatenate([a, extra])
    return keras.Model([x, extra], [layers.GRU(2)(both), layers.GRU(2)(half)])


def main() -> None:
    keras.utils.set_random_seed(0)
    cases = Cases(f"tensorflow{MAJOR}_graphs")
    builds = [elman_stack, both_ways, models.masked_tagger, models.masked_series]
    builds += [own_cell, models.translator, models.tickets, models.attention_by_dot]
    builds += [models.attention_by_permute, models.conditioned, models.keyword_spotter]
    # From Keras 3, tf2onnx makes a Normalization's weights inputs of the graph.
    builds += [models.forecaster, models.autoencoder] * (MAJOR == 2)
    for build in builds:
        model, path = models.randomised(build()), cases.path(f"{build.__name__}.onnx")
        inputs = [models.sample(port) for port in model.inputs]
        if MAJOR == 2:
            tf2onnx.convert.from_keras(model, opset=15, output_path=path)
        else:
            model(inputs if inputs[1:] else inputs[0])
            model.export(path, format="onnx", verbose=False)
        record(path, inputs)
    models.record(cases, joined_masks)


if __name__ == "__main__":
    main()

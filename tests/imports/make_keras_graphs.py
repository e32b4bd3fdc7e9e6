"""Writes keras2_graphs/ or keras3_graphs/, by the Keras that is installed: small models with
branches, as tutorials write them. Each NAME.io.npz holds the inputs and Keras' outputs by name.

    pip install keras jax safetensors && KERAS_BACKEND=jax python tests/imports/make_keras_graphs.py
    pip install 'tensorflow-cpu==2.15.*' safetensors && python tests/imports/make_keras_graphs.py
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from cases import Cases
from keras import layers
from make_keras import MAJOR, STEPS, chain, refused, save

RANDOM = np.random.default_rng(3)
STATE = {"return_state": True}


def series(steps: int | None = 12, features: int = 3, name: str = "series") -> Any:
    return keras.Input((steps, features), name=name)


def words(name: str = "words") -> Any:
    return keras.Input((7,), dtype="int32", name=name)


def through(x: Any, *parts: Any) -> Any:
    for part in parts:
        x = part(x)
    return x


def forecaster() -> Any:
    scaling = layers.Normalization()
    scaling.adapt(RANDOM.normal(1, 2, (4, 12, 3)))
    return keras.Sequential(
        [
            series(),
            scaling,
            layers.Conv1D(4, 3, padding="causal", activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling1D(2),
            layers.LSTM(4, **STEPS),
            layers.LayerNormalization(),
            layers.Flatten(),
            layers.Dense(6),
            layers.Reshape((3, 2)),
        ]
    )


def autoencoder() -> Any:
    return keras.Sequential(
        [
            series(),
            layers.GaussianNoise(0.1),
            layers.Rescaling(0.5, offset=-1),
            layers.Normalization(axis=None, mean=0.5, variance=2.0),
            layers.LSTM(4),
            layers.RepeatVector(12),
            layers.GRU(3, **STEPS),
            layers.TimeDistributed(layers.BatchNormalization(center=False)),
            layers.TimeDistributed(layers.Dense(3, "exponential")),
            layers.Normalization(mean=[1, 2, 3], variance=[4, 2, 1], invert=True),
        ]
    )


def translator() -> Any:
    source, target = words("source"), keras.Input((None,), dtype="int32", name="target")
    encoder = layers.Bidirectional(layers.LSTM(2, **STATE))
    _, h, c, back_h, back_c = encoder(layers.Embedding(9, 3, mask_zero=True)(source))
    state = [layers.Concatenate()([h, back_h]), layers.Concatenate()([c, back_c])]
    decoder = layers.LSTM(4, **STEPS, **STATE)
    y, h, c = decoder(layers.Embedding(9, 3)(target), initial_state=state)
    return keras.Model([source, target], [layers.Dense(9, "softmax")(y), h, c])


def carried_states() -> Any:
    x, first = series(None), keras.Input((2,), name="first")
    _, h, c = layers.LSTM(2, go_backwards=True, **STATE)(x)
    both = layers.Bidirectional(layers.LSTM(2, **STEPS, **STATE), "ave")
    y, *states = both(x, initial_state=[h, c, first, h])
    stack = layers.RNN([layers.GRUCell(2), layers.GRUCell(2)], **STATE)
    return keras.Model(
        [x, first], [y, *states, *stack(y, initial_state=[c, first])[1:]]
    )


def tickets() -> Any:
    title, body, tags = words("title"), words("body"), keras.Input((2,), name="tags")
    parts = [
        layers.LSTM(3)(layers.Embedding(9, 3, mask_zero=True)(title)),
        layers.GlobalAveragePooling1D()(layers.Embedding(9, 2, mask_zero=True)(body)),
        tags,
    ]
    x = layers.PReLU()(layers.Dense(4)(layers.concatenate(parts)))
    heads = [layers.Dense(1, name="priority"), layers.Dense(3, "softmax", name="team")]
    return keras.Model([title, body, tags], [head(x) for head in heads])


def siamese() -> Any:
    x = series()
    tower = keras.Model(x, layers.Dense(3)(layers.GRU(3)(layers.Conv1D(2, 2)(x))))
    head = chain(layers.BatchNormalization(), layers.Dense(3), shape=(3,))
    left, right = series(name="left"), series(name="right")
    a, b = head(tower(left)), head(tower(right))
    merges = [layers.Subtract(), layers.Maximum(), layers.Minimum(), layers.Dot(1)]
    y = layers.concatenate([merge([a, b]) for merge in merges])
    return keras.Model([left, right], [y, b])


def temporal_convolutions() -> Any:
    x = y = series(None)
    for rate in [1, 2]:
        block = through(
            y,
            layers.Conv1D(3, 2, padding="causal", dilation_rate=rate),
            layers.PReLU(shared_axes=[1]),
            layers.SpatialDropout1D(0.1),
        )
        y = layers.Add()([y, block])
    y = through(
        y,
        layers.ZeroPadding1D((2, 0)),
        layers.Conv1D(6, 3, groups=3),
        layers.ReLU(1.5, negative_slope=0.1, threshold=0.3),
        layers.Conv1D(2, 4, strides=2, padding="same"),
        layers.ReLU(2.0),
    )
    return keras.Model(x, y)


def keyword_spotter() -> Any:
    x = keras.Input((48,), name="samples")
    y = through(
        x,
        layers.Reshape((24, 2)),
        layers.SeparableConv1D(3, 5, strides=2, padding="same", depth_multiplier=2),
        layers.ELU(0.5),
        layers.DepthwiseConv1D(3, depth_multiplier=2, dilation_rate=2),
        layers.ZeroPadding1D((1, 2)),
        layers.AveragePooling1D(3, 2, padding="same"),
        layers.Cropping1D((1, 1)),
        layers.MaxPooling1D(3, padding="same"),
        layers.LeakyReLU(0.1),
    )
    pools = [layers.GlobalMaxPooling1D()(y), layers.GlobalAveragePooling1D()(y)]
    return keras.Model(x, layers.Average()(pools))


def attention_by_dot() -> Any:
    x = series()
    y, h = layers.GRU(4, **STEPS, **STATE)(x)
    shares = layers.Softmax(axis=1)(layers.Dense(1, "tanh")(y))
    pooled = layers.Flatten()(layers.Dot(1)([y, shares]))
    scores = layers.Activation("softmax")(layers.Dot((2, 1))([y, h]))
    context = layers.Dot(1)([y, scores])
    return keras.Model(x, [layers.concatenate([pooled, context]), scores])


def attention_by_permute() -> Any:
    x = words()
    y = layers.LSTM(4, **STEPS)(layers.Embedding(9, 3)(x))
    shares = through(
        y,
        layers.Dense(1),
        layers.Flatten(),
        layers.Activation("softmax"),
        layers.RepeatVector(4),
        layers.Permute((2, 1)),
    )
    return keras.Model(x, layers.GlobalAveragePooling1D()(layers.multiply([y, shares])))


def conditioned() -> Any:
    x, site = series(), keras.Input((1,), dtype="int32", name="site")
    code = layers.Flatten()(layers.Embedding(9, 3)(site))
    both = layers.concatenate([x, layers.RepeatVector(12)(code)])
    back = layers.GRU(3, go_backwards=True, **STEPS)(both)
    gate = layers.Dense(3, "sigmoid")(layers.GlobalAveragePooling1D(keepdims=True)(x))
    y = layers.Add()([layers.multiply([back, gate]), x, code])
    return keras.Model([x, site], [layers.Bidirectional(layers.GRU(2))(back), y, back])


def masked_residual() -> Any:
    x = words()
    y = layers.Embedding(9, 3, mask_zero=True)(x)
    y = layers.Add()([y, layers.Dense(3)(y)])
    y = through(y, layers.LayerNormalization(), layers.BatchNormalization())
    return keras.Model(x, layers.GRU(2)(y))


def masked_tagger() -> Any:
    x = words()
    y = layers.LSTM(3, **STEPS)(layers.Embedding(9, 3, mask_zero=True)(x))
    z = layers.Bidirectional(layers.GRU(2, **STEPS))(y)
    return keras.Model(x, [layers.Dense(4, "softmax")(y), layers.Dense(2)(z)])


def masked_series() -> Any:
    x = series(None, name="padded")
    y = layers.SimpleRNN(3, **STEPS)(layers.Masking()(x))
    return keras.Model(x, layers.Dense(2)(layers.GRU(2)(y)))


def masked_windows() -> Any:
    """Layers that take no notice of the mask read the padded steps."""
    x, extra = words(), series(7, name="extra")
    embedded = layers.Embedding(9, 3, mask_zero=True)(x)
    y = layers.GRU(3, **STEPS)(embedded)
    parts = [
        layers.LSTM(2)(layers.Conv1D(2, 3)(embedded)),
        layers.GlobalMaxPooling1D()(y),
        layers.GlobalAveragePooling1D()(y),
        layers.Flatten()(layers.add([y, embedded, extra])),
        layers.RNN(layers.GRUCell(2), zero_output_for_mask=True)(embedded),
        layers.GRU(2)(layers.Embedding(9, 3)(x)),
    ]
    back = layers.GRU(2, go_backwards=True, **STEPS)(embedded)
    return keras.Model([x, extra], [layers.concatenate(parts), back])


def operations() -> Any:
    ops, x = keras.ops, series()
    y = layers.RMSNormalization()(layers.GRU(4, **STEPS)(x[:, 1:, :2] * 0.5 + 1))
    shares = ops.softmax(ops.squeeze(layers.Dense(1)(ops.tanh(y)), -1), axis=1)
    pooled = ops.sum(y * ops.expand_dims(shares, -1), axis=1)
    parts = [pooled, y[:, -1], 1 - y[:, 2, 1:3], ops.mean(y[:, ::2], 1), ops.max(y, 1)]
    steps = (y - y[:, -1:, :]) / np.array([1.0, 2, 3, 4], "f4")
    single = y[:, ::-1][..., 0][..., None] + ops.mean(y, -1, keepdims=True)
    return keras.Model(x, [ops.concatenate(parts, -1), steps[:, -4:-1], single])


def sample(tensor: Any) -> np.ndarray:
    shape = [3, *(size or 9 for size in tensor.shape[1:])]
    if "int" not in str(tensor.dtype):
        values = RANDOM.uniform(-2, 2, shape).astype(np.float32)
        if tensor.name == "padded":
            values[0, :2] = values[1, 3:] = values[2, 1:3] = 0
        return values
    ids = RANDOM.integers(1, 9, shape, np.int32)
    ids[1, 3:] = ids[2, 1:3] = 0
    return ids


def randomised(model: Any) -> Any:
    for weight in model.weights:
        if "float" in str(weight.dtype):
            least = 0.2 if "variance" in weight.name else -1
            weight.assign(RANDOM.uniform(least, 1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    return model


def record(cases: Cases, build: Callable[[], Any]) -> None:
    model, name = randomised(build()), build.__name__
    inputs = [sample(tensor) for tensor in model.inputs]
    outputs = model.predict(inputs if len(inputs) > 1 else inputs[0], verbose=0)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    arrays: dict[str, Any] = {
        f"in:{tensor.name}": x for tensor, x in zip(model.inputs, inputs)
    }
    names = [tensor._keras_history[0].name for tensor in model.outputs]
    for index, (layer, y) in enumerate(zip(names, outputs)):
        earlier = names[:index].count(layer)
        arrays[f"out:{layer}" + f"_{earlier}" * (earlier > 0)] = y
    np.savez(cases.path(f"{name}.io.npz"), **arrays)
    save(cases, model, f"{name}.keras")
    if build in [forecaster, translator, siamese, keyword_spotter]:
        save(cases, model, f"{name}.h5")


def refusals(cases: Cases) -> None:
    """Each would be a wrong answer if it loaded."""
    x, free, ids, other = series(), series(None, name="free"), words(), words("other")
    masked = layers.Embedding(9, 3, mask_zero=True)(ids)
    second = layers.Embedding(9, 3, mask_zero=True)(other)
    models = {
        "two_masks": (
            [ids, other],
            layers.GRU(2)(layers.add([masked, second])),
            "mask",
        ),
        "open_same": (
            free,
            layers.Conv1D(2, 3, 2, "same")(free),
            "depends on the length",
        ),
        "permuted": (x, layers.Dense(2)(layers.Permute((2, 1))(x)), "Permute"),
        "time_norm": (x, layers.LayerNormalization(1)(x), "axis is time"),
        "time_slopes": (x, layers.PReLU()(x), "shared_axes"),
        "time_concat": (
            x,
            layers.concatenate([x, layers.Dense(3)(x)], 1),
            "axis is time",
        ),
        "full_dot": (x, layers.Dot(2)([x, layers.Dense(3)(x)]), "a Dot must"),
        "batch_statistics": (
            x,
            layers.BatchNormalization()(x, training=True),
            "training=True",
        ),
    }
    for name, (inputs, outputs, word) in models.items():
        refused(cases, name, keras.Model(inputs, outputs), word)


def listed(cases: Cases) -> None:
    model = chain(
        layers.SeparableConv1D(3, 3, padding="same", name="conv"),
        layers.GRU(2, name="gru"),
        layers.LayerNormalization(name="norm"),
    )
    x = sample(model.inputs[0])
    save(cases, model, "listed.keras")
    cases.answer("listed.keras", "conv,gru,norm", x, model.predict(x, verbose=0))


def main() -> None:
    keras.utils.set_random_seed(0)
    cases = Cases(f"keras{MAJOR}_graphs")
    builds = [forecaster, autoencoder, translator, carried_states, tickets, siamese]
    builds += [temporal_convolutions, keyword_spotter, attention_by_dot]
    builds += [attention_by_permute, conditioned, masked_residual]
    builds += [masked_tagger, masked_series, masked_windows]
    for build in builds + [operations] * (MAJOR == 3):
        record(cases, build)
    refusals(cases)
    listed(cases)
    cases.write()


if __name__ == "__main__":
    main()

"""Writes keras2/ or keras3/, by the Keras that is installed: small models in each of its file
formats, with their outputs. Keras 2 also writes ONNX through tf2onnx.

    pip install keras torch safetensors && KERAS_BACKEND=torch python tests/imports/make_keras.py
    pip install 'tensorflow-cpu==2.15.*' 'onnx==1.16.*' tf2onnx safetensors
    python tests/imports/make_keras.py
"""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from cases import Cases, features, tokens
from keras import layers

MAJOR = int(keras.__version__.split(".")[0])
HARD_SIGMOID = "hard_sigmoid" if MAJOR == 3 else "hard_sigmoid_keras2"
RANDOM = np.random.default_rng(0)
STEPS = {"return_sequences": True}
X = features()


def chain(*parts: Any, shape: tuple[int | None, ...] = (None, 3)) -> Any:
    return keras.Sequential([keras.Input(shape), *parts])


def randomise(model: Any) -> Any:
    model.set_weights(
        [RANDOM.uniform(-1, 1, weight.shape) for weight in model.get_weights()]
    )
    return model


def predict(model: Any, x: Any) -> Any:
    return model.predict(x, verbose=0)


def save(cases: Cases, model: Any, file: str) -> None:
    """A .keras file is repacked with compression, except the one that tests the plain form."""
    path = cases.path(file)
    model.save(path)
    if file.endswith(".keras") and file != "stack.keras":
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in parts.items():
                archive.writestr(name, content)


def whole(
    cases: Cases, name: str, model: Any, x: np.ndarray = X, h5: bool = False
) -> None:
    y = predict(randomise(model), x)
    for file in [f"{name}.keras"] + [f"{name}.h5"] * h5:
        save(cases, model, file)
        cases.answer(file, None, x, y[0] if isinstance(y, list) else y)


def sequential(cases: Cases) -> None:
    stack = chain(
        layers.SimpleRNN(4, activation="relu", name="elman", **STEPS),
        layers.Dropout(0.5),
        layers.GRU(
            3,
            reset_after=False,
            recurrent_activation="hard_sigmoid",
            name="old",
            **STEPS,
        ),
        layers.Bidirectional(layers.LSTM(2, **STEPS), name="both"),
        layers.GRU(2, use_bias=False, name="plain", **STEPS),
        layers.TimeDistributed(layers.Dense(3), name="head"),
        layers.Activation("softmax", name="soft"),
    )
    whole(cases, "stack", stack, h5=True)
    cases.answer("stack.keras", "elman,old,both,plain,head,soft", X, predict(stack, X))
    cases.refusal("stack.keras", "elman:tanh", "records relu")

    stack = chain(
        *stack.layers[:4], layers.Bidirectional(layers.GRU(2, **STEPS), name="two")
    )
    stack.add(layers.Dense(2, name="out"))
    file = "stack.weights.h5" if MAJOR == 3 else "stack_weights.h5"
    randomise(stack).save_weights(cases.path(file))
    names = f"elman:relu,old:tanh:{HARD_SIGMOID},both:tanh:sigmoid,two:tanh:sigmoid,out:linear"
    cases.answer(file, names, X, predict(stack, X))
    cases.refusal(file, None, "old:tanh:sigmoid")
    cases.refusal(file, "elman:relu,old:tanh", "hard_sigmoid_keras2")
    cases.refusal(file, "out", "out:linear")

    back = {"go_backwards": True, **STEPS}
    merged = [
        layers.Bidirectional(layers.GRU(2, **STEPS), mode)
        for mode in ["sum", "mul", "ave"]
    ]
    whole(
        cases,
        "backwards",
        chain(layers.LSTM(3, **back), *merged, layers.SimpleRNN(2, **STEPS)),
    )
    whole(cases, "backwards_twice", chain(layers.GRU(3, **back), layers.GRU(2, **back)))
    whole(cases, "backwards_final", chain(layers.GRU(3, **back), layers.LSTM(2)))
    own = layers.LSTM(2, activation="softsign", go_backwards=True)
    whole(
        cases,
        "own_backward",
        chain(layers.Bidirectional(layers.LSTM(2), backward_layer=own)),
    )
    cells = layers.RNN([layers.LSTMCell(3), layers.GRUCell(2)], **back)
    whole(cases, "cells", chain(cells, layers.RNN(layers.SimpleRNNCell(2))), h5=True)
    heads = [
        layers.Dense(3, "elu"),
        layers.LeakyReLU(0.2),
        layers.Dense(3),
        layers.ReLU(),
    ]
    whole(
        cases, "heads", chain(layers.GRU(3), layers.Flatten(), *heads, layers.Softmax())
    )

    ids = (
        tokens() * (np.arange(6) % 4 != 0) * (np.arange(6) < np.array([[6], [3], [2]]))
    )
    embedding = layers.Embedding(9, 3, mask_zero=True)
    masked = [
        layers.SpatialDropout1D(0.1),
        layers.Bidirectional(layers.LSTM(2)),
        layers.Dense(2),
    ]
    whole(cases, "mask_zero", chain(embedding, *masked, shape=(None,)), ids, h5=True)
    padded = np.where(ids[..., None] == 0, np.float32(-1), X)
    whole(
        cases,
        "masking",
        chain(layers.Masking(-1.0), layers.GRU(2, go_backwards=True)),
        padded,
    )
    stacked = chain(layers.Masking(-1.0), layers.GRU(3, **STEPS), layers.GRU(2))
    whole(cases, "masked_stack", stacked, padded)

    stateful = [
        keras.Input(batch_shape=X.shape),
        layers.LSTM(2, stateful=True, dropout=0.1),
    ]
    model = randomise(keras.Sequential(stateful))
    for file in ["stateful.keras", "stateful.h5"]:
        model.layers[0].reset_states()
        save(cases, model, file)
        cases.refusal(file, None, "stateful")
        cases.answer(file, model.layers[0].name, X, predict(model, X))

    for kind in ["float16"] + ["bfloat16"] * (MAJOR == 3):
        half = randomise(chain(layers.Dense(2, use_bias=False, dtype=kind)))
        save(cases, half, f"{kind}.keras")
        single = chain(layers.Dense(2, use_bias=False))
        single.set_weights([weight.astype(np.float32) for weight in half.get_weights()])
        cases.answer(f"{kind}.keras", None, X, predict(single, X))


def functional(cases: Cases) -> None:
    x = keras.Input((None, 3))
    inner = keras.Model(
        x, layers.Dense(3, name="mix")(layers.GRU(4, name="inside", **STEPS)(x))
    )
    x = keras.Input((None, 3))
    y = chain(layers.LSTM(2, name="last"), layers.Dense(2, "sigmoid", name="out"))(
        inner(x)
    )
    whole(cases, "nested", keras.Model(x, y), h5=True)
    cases.answer("nested.keras", "inside,mix", X, predict(inner, X))
    cases.answer("nested.h5", "inside,mix", X, predict(inner, X))
    file = "nested.weights.h5" if MAJOR == 3 else "nested_weights.h5"
    keras.Model(x, y).save_weights(cases.path(file))
    cases.answer(file, "inside:tanh:sigmoid,mix:linear", X, predict(inner, X))

    y, h, c = layers.LSTM(4, return_state=True, **STEPS)(x)
    whole(cases, "states_out", keras.Model(x, [layers.Dense(2)(y), h, c]))
    whole(cases, "final_state", keras.Model(x, layers.Dense(2)(h)))
    shared = layers.GRU(3, **STEPS)
    whole(cases, "shared", keras.Model(x, shared(shared(x))), h5=True)

    ids = keras.Input((None,))
    masked = keras.Model(
        ids, layers.LSTM(2)(layers.Embedding(9, 3, mask_zero=True)(ids))
    )
    whole(
        cases, "mask_zero_functional", masked, tokens() * (tokens() % 3 != 0), h5=True
    )
    masked = keras.Model(x, layers.GRU(2)(layers.Masking()(x)))
    whole(cases, "masking_functional", masked, X * (tokens()[..., None] % 3 != 0))

    first = keras.Input((4,))
    y = layers.GRU(4, name="gru")(x, initial_state=first)
    model = randomise(keras.Model([x, first], y))
    save(cases, model, "state_in.keras")
    cases.answer("state_in.keras", "gru", X, predict(model, [X, np.zeros((3, 4))]))

    recurrent = layers.GRU(3, name="kept", **STEPS)
    others = {
        "norm": (layers.GroupNormalization(1)(recurrent(x)), "GroupNormalization"),
        "always_dropout": (
            layers.Dropout(0.5)(recurrent(x), training=True),
            "training",
        ),
    }
    for name, (output, word) in others.items():
        save(cases, keras.Model(x, output), f"not_{name}.keras")
        cases.refusal(f"not_{name}.keras", None, word)
    cases.answer("not_norm.keras", "kept", X, predict(keras.Model(x, recurrent(x)), X))


class Subclassed(keras.Model):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.embedding = layers.Embedding(9, 3, name="embedding")
        self.gru = layers.GRU(4, name="gru", **STEPS)
        self.dense = layers.Dense(2, name="dense")

    def call(self, x: Any) -> Any:
        return self.dense(self.gru(self.embedding(x)))


def subclassed(cases: Cases) -> None:
    model = Subclassed()
    predict(model, tokens())
    save(cases, randomise(model), "subclassed.keras")
    names = "embedding,gru:tanh:sigmoid,dense:linear"
    cases.answer("subclassed.keras", names, tokens(), predict(model, tokens()))
    cases.refusal("subclassed.keras", None, "as in gru:tanh:sigmoid")


def old_files(cases: Cases) -> None:
    """Files as earlier releases and the cuDNN layers wrote them, read back by Keras itself."""
    model = randomise(
        chain(layers.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid"))
    )
    model.save(cases.path("no_reset_after.h5"))
    with h5py.File(cases.path("no_reset_after.h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        del config["config"]["layers"][-1]["config"]["reset_after"]
        file.attrs["model_config"] = json.dumps(config)
    cases.answer("no_reset_after.h5", None, X, predict(model, X))

    from tensorflow.compat.v1.keras.layers import CuDNNGRU, CuDNNLSTM

    fast = chain(
        CuDNNLSTM(4, name="a", **STEPS), layers.Bidirectional(CuDNNGRU(2), name="b")
    )
    randomise(fast).save(cases.path("cudnn.h5"))
    fast.save_weights(cases.path("cudnn_weights.h5"))
    plain = chain(layers.LSTM(4, **STEPS), layers.Bidirectional(layers.GRU(2)))
    plain.load_weights(cases.path("cudnn_weights.h5"))
    cases.answer("cudnn.h5", None, X, predict(plain, X))
    cases.answer("cudnn_weights.h5", "a,b,@final", X, predict(plain, X))


def converted(cases: Cases) -> None:
    import tf2onnx

    models = {
        "lstm": chain(
            layers.LSTM(4, **STEPS), layers.LSTM(3), layers.Dense(2, "softmax")
        ),
        "gru": chain(layers.GRU(4, **STEPS), layers.Dense(2, "relu")),
        "both": chain(layers.Bidirectional(layers.LSTM(2, **STEPS)), layers.Dense(2)),
        "both_final": chain(layers.Bidirectional(layers.LSTM(2)), layers.Dense(2)),
        "fixed": chain(
            layers.GRU(4, **STEPS),
            layers.TimeDistributed(layers.Dense(2)),
            shape=(6, 3),
        ),
        "tokens": chain(layers.Embedding(9, 3), layers.LSTM(2), shape=(None,)),
    }
    for name, model in models.items():
        file, x = f"{name}.onnx", tokens() if name == "tokens" else X
        tf2onnx.convert.from_keras(
            randomise(model), opset=15, output_path=cases.path(file)
        )
        cases.answer(file, None, x, predict(model, x))


def saved_model(cases: Cases) -> None:
    import tensorflow as tf

    tf.saved_model.save(tf.Module(), cases.path("saved_model"))
    for folder in ["assets", "variables"]:
        shutil.rmtree(cases.path(f"saved_model/{folder}"))
    Path(cases.path("saved_model/fingerprint.pb")).unlink()
    for path in ["saved_model", "saved_model/saved_model.pb"]:
        cases.refusal(path, None, "SavedModel")


def refused(cases: Cases, name: str, model: Any, *words: str) -> None:
    save(cases, model, f"not_{name}.keras")
    for word in words:
        cases.refusal(f"not_{name}.keras", None, word)


def arguments(cases: Cases) -> None:
    """Each refusal would be a wrong answer if the argument were skipped."""
    x = keras.Input((6, 3), batch_size=3)
    ids, other = keras.Input((6,)), keras.Input((6,))
    padded = tokens() * (tokens() % 3 != 0)
    embedded = layers.Embedding(9, 3, mask_zero=True)(ids)
    if MAJOR == 3:
        constant, differs = keras.ops.convert_to_tensor, keras.ops.not_equal
    else:
        import tensorflow as tf

        constant, differs = tf.constant, tf.not_equal

    y = layers.GRU(2)(x, initial_state=constant(np.ones((3, 2), "f4")))
    whole(cases, "constant_state", keras.Model(x, y))
    y = layers.GRU(2)(x, initial_state=constant(X[:, 0, :2]))
    refused(cases, "row_states", keras.Model(x, y), "for each row")
    y = layers.GRU(2)(x, mask=constant(padded != 0))
    refused(cases, "constant_mask", keras.Model(x, y), "constant as `mask`")
    y = layers.GRU(2)(layers.GRU(2, **STEPS)(embedded), mask=differs(ids, 5))
    refused(cases, "other_token", keras.Model(ids, y), "mask")
    y = layers.GRU(2)(embedded, mask=differs(other, 0))
    refused(cases, "other_mask", keras.Model([ids, other], y), "mask")
    y = layers.GRU(2)(layers.Dropout(0.5)(x, training=1))
    refused(cases, "truthy_training", keras.Model(x, y), "training=True")

    unmasked = keras.Model(ids, layers.GRU(2)(embedded, mask=None))
    whole(cases, "mask_none", unmasked, padded)
    if MAJOR == 3:
        y = layers.GRU(3, **STEPS)(embedded, mask=differs(ids, 0))
        y = layers.GRU(2)(y, mask=differs(ids, 0))
        whole(cases, "mask_written_out", keras.Model(ids, y), padded)
        y = layers.Softmax()(layers.GRU(6)(embedded), mask=differs(ids, 0))
        refused(cases, "masked_softmax", keras.Model(ids, y), "argument `mask`")

    inner = keras.Input((6, 3))
    y, h = layers.GRU(2, return_state=True, **STEPS)(inner)
    first = keras.Model(inner, [h, y])(x)[0]
    whole(cases, "nested_state_first", keras.Model(x, first))


def settings(cases: Cases) -> None:
    padding = tokens()[..., None] % 3 == 0
    zeroing = {"zero_output_for_mask": True}
    model = chain(layers.Masking(), layers.RNN(layers.GRUCell(2), **zeroing))
    whole(cases, "zero_final", model, X * ~padding)
    model = chain(layers.Masking(), layers.GRU(2, **zeroing, **STEPS))
    whole(cases, "zero_steps", model, X * ~padding)
    whole(cases, "zero_unmasked", chain(layers.GRU(2, **zeroing)))

    model = chain(layers.Masking(-np.inf), layers.GRU(2, name="NaN"))
    # Keras 2 masks by multiplying, which makes NaN of an infinite step.
    x = np.where(padding, np.float32(-np.inf), X) if MAJOR == 3 else X
    whole(cases, "infinite_padding", model, x, h5=True)
    cases.refusal("infinite_padding.keras", "none", "  NaN  ")
    whole(cases, "nan_padding", chain(layers.Masking(np.nan), layers.GRU(2)))
    model = chain(layers.GRU(2), layers.ReLU(max_value=np.inf))
    model.compile(keras.optimizers.SGD(clipnorm=np.inf), "mse", metrics=["mae"])
    whole(cases, "infinite_clip", model)

    model = chain(layers.Bidirectional(layers.RNN(layers.LSTMCell(2))))
    model.save(cases.path("not_setting.h5"))
    with h5py.File(cases.path("not_setting.h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        wrapped = config["config"]["layers"][-1]["config"]["layer"]
        wrapped["config"]["cell"]["config"]["cell_clip"] = 0.5
        file.attrs["model_config"] = json.dumps(config)
    cases.refusal("not_setting.h5", None, "`cell_clip`")


class ShortNames(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.emb = layers.Embedding(9, 3, name="emb")
        self.embed_out = layers.Dense(2, use_bias=False, name="embed_out")
        self.gru = layers.GRU(4, name="gru", **STEPS)
        self.act = layers.ReLU(name="act")

    def call(self, x: Any) -> Any:
        return self.act(self.embed_out(self.gru(self.emb(x))))


def causes(cases: Cases) -> None:
    model = ShortNames()
    predict(model, tokens())
    save(cases, randomise(model), "short_names.keras")
    # Keras 2 keeps no names, so its layers go by class.
    table, dense = ("emb", "embed_out") if MAJOR == 3 else ("embedding", "dense")
    names = f"{table},gru:tanh:sigmoid,{dense}:relu"
    cases.answer("short_names.keras", names, tokens(), predict(model, tokens()))
    cases.refusal("short_names.keras", None, "cannot be taken: it has no weights")

    parts = [layers.UpSampling1D(), layers.UpSampling1D(), layers.GRU(2, **STEPS)]
    model = chain(*parts, layers.GroupNormalization(1), layers.Lambda(lambda x: -x))
    refused(cases, "several", model, "several things")

    x = keras.Input((None, 3))
    y = layers.GRU(3, name="gru")(layers.Dense(3, "relu", name="front")(x))
    actor = layers.Dense(2, "softmax", name="actor")(y)
    critic = layers.Dense(1, name="critic")(layers.GroupNormalization(1)(y))
    refused(cases, "two_heads", randomise(keras.Model(x, [actor, critic])), "GroupNorm")
    names = "front:relu,gru,@final,actor:softmax"
    cases.answer("not_two_heads.keras", names, X, predict(keras.Model(x, actor), X))

    model = chain(layers.GRU(2))
    Path(cases.path("architecture.json")).write_text(model.to_json())
    with h5py.File(cases.path("architecture.h5"), "w") as file:
        file.attrs["model_config"] = model.to_json()
    with zipfile.ZipFile(cases.path("architecture.keras"), "w") as archive:
        archive.writestr("config.json", model.to_json())
        archive.writestr("metadata.json", "{}")
    for ending in ["json", "h5", "keras"]:
        cases.refusal(f"architecture.{ending}", None, "holds no weights")


def keras_3_only(cases: Cases) -> None:
    refused(cases, "built", keras.Sequential([layers.GRU(2)]), "holds no weights")
    model = chain(layers.GRU(2), layers.Dense(2))
    model.quantize("int8")
    refused(cases, "float", model, "quantised")
    model.save_weights(cases.path("not_float.weights.h5"))
    cases.refusal("not_float.weights.h5", None, "it is quantised")

    # The first shard ends between the LSTM's kernels and its bias.
    model = randomise(chain(layers.LSTM(4, name="lstm", **STEPS)))
    model.save_weights(cases.path("cut.weights.json"), max_shard_size=460 / 2**30)
    for file in ["cut.weights.json", "cut_00000.weights.h5", "cut_00001.weights.h5"]:
        cases.refusal(file, "lstm:tanh:sigmoid", "shards")
    model.save_weights(cases.path("one.weights.json"), max_shard_size=1)
    cases.answer("one_00000.weights.h5", "lstm:tanh:sigmoid", X, predict(model, X))


def main() -> None:
    cases = Cases(f"keras{MAJOR}")
    groups = [sequential, functional, subclassed]
    groups += [old_files, converted, saved_model] * (MAJOR == 2)
    groups += [arguments, settings, causes] + [keras_3_only] * (MAJOR == 3)
    for add in groups:
        add(cases)
    cases.write()


if __name__ == "__main__":
    main()

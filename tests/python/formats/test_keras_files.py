"""Keras' files, judged by the variables of the running model and by its checkpoint."""

import importlib
import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from format_checks import by_readable_name, damage, numbers

import tensorkeep as tk
from samples import assert_same_arrays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:.*keras.*", "ignore::DeprecationWarning")


def varied_model(keras):
    layers = keras.layers
    tokens = keras.Input((4,), dtype="int32")
    x = layers.Embedding(5, 3, name="wörter" if keras.__name__ == "keras" else "words")(tokens)
    x = layers.Conv1D(2, 2, use_bias=False, name="conv")(x)
    x = layers.BatchNormalization(name="norm")(x)
    x = layers.DepthwiseConv1D(1, name="depthwise")(x)
    x = layers.SeparableConv1D(4, 1, name="separable")(x)
    x = layers.MultiHeadAttention(1, 2, name="attention")(x, x)
    x = layers.LayerNormalization(name="layer_norm")(x)
    x = layers.TimeDistributed(layers.Dense(5), name="steps")(x)
    x = layers.GRU(3, return_sequences=True, name="gru")(x)
    x = layers.Bidirectional(layers.LSTM(2, name="lstm"), name="both")(x)
    x = keras.Sequential([layers.Dense(3, name="first"), layers.PReLU(name="slope")], name="stack")(x)
    inner = keras.Input((3,))
    x = keras.Model(inner, layers.Dense(6, name="within")(inner), name="nested")(x)
    # More than ten of a class, since the file sorts "dense_10" before "dense_2".
    for number in range(11):
        x = layers.Dense(2, name=f"top{number}")(x)
    return keras.Model(tokens, x)


def name_of(variable):
    return getattr(variable, "path", None) or variable.name.removesuffix(":0")


def values_of(variables):
    return {name_of(variable): np.asarray(variable.numpy()) for variable in variables}


def scramble(model, optimizer=None):
    if optimizer is not None:
        model.compile(optimizer, "mse")
        optimizer.apply_gradients([(variable * 0, variable) for variable in model.trainable_variables])
    random = np.random.default_rng(0)
    for variable in [*model.weights, *(optimizer.variables if optimizer else [])]:
        variable.assign(np.asarray(random.random(tuple(variable.shape)) * 9).astype(np.asarray(variable.numpy()).dtype))
    return model


@pytest.fixture(scope="module")
def keras(tf):
    return importlib.import_module("keras")


@pytest.fixture(scope="module", params=["keras", "tf_keras"])
def saved(request, tf, tmp_path_factory):
    """A model of Keras 3 or Keras 2, and a folder with all the ways to save it."""
    keras, folder = importlib.import_module(request.param), tmp_path_factory.mktemp(request.param)
    model = scramble(varied_model(keras), keras.optimizers.Adam())
    model.save(folder / "whole.h5")
    model.save(str(folder / "whole.keras"))
    tf.train.Checkpoint(model=model).write(str(folder / "checkpoint/model"))
    if request.param == "keras":
        model.save_weights(folder / "alone.weights.h5")
        model.save_weights(folder / "sharded.weights.h5", max_shard_size=2000 / 2**30)
        model.save(folder / "unzipped", zipped=False)
        return model, folder, ["whole.h5", "whole.keras", "alone.weights.h5", "sharded.weights.json", "unzipped"]
    model.save_weights(str(folder / "alone.h5"))
    return model, folder, ["whole.h5", "whole.keras", "alone.h5"]


def test_weights_have_the_names_and_values_of_the_models_variables(saved):
    model, folder, files = saved
    for name in files:
        assert_same_arrays(by_readable_name(folder / name, "weights"), values_of(model.weights))


def test_slots_have_their_names_too(saved):
    model, folder, files = saved
    slots = values_of(variable for variable in model.optimizer.variables if len(variable.shape))
    for name in set(files) - {"alone.h5"}:
        found = by_readable_name(folder / name, "optimizer")
        assert_same_arrays({key: value for key, value in found.items() if value.ndim}, slots)


@pytest.mark.parametrize("word", ["adam", "rmsprop", "SGD"])
def test_keras_2_names_the_slots_of_an_optimizer_that_was_given_as_a_word(tf, tmp_path, word):
    keras = importlib.import_module("tf_keras")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile(word, "mse")
    model.train_on_batch(numbers(4, 3), numbers(4, 2))
    model.save(str(tmp_path / "model.keras"))
    found = by_readable_name(tmp_path / "model.keras", "optimizer")
    slots = values_of(variable for variable in model.optimizer.variables if len(variable.shape))
    assert_same_arrays({key: value for key, value in found.items() if value.ndim}, slots)


def test_diff_finds_each_file_equal_to_the_checkpoint_and_sees_a_change(saved, tmp_path):
    model, folder, files = saved

    def differing(path):
        # Keras 2 has a variable for the learning rate only in a checkpoint, and for metrics only in a .keras file.
        exclude = ".*learning_rate.*|metrics/.*" if "alone.h5" in files else ()
        return [
            one.readable_name
            for one in tk.diff(path, folder / "checkpoint/model", exclude=exclude).differences.values()
        ]

    for name in files:
        assert differing(folder / name) == [], name
    shutil.copy(folder / "whole.h5", tmp_path)
    damage(tmp_path / "whole.h5", model.get_layer("conv").get_weights()[0])
    assert differing(tmp_path / "whole.h5") == ["conv/kernel"]


def test_one_conversion_gives_the_same_from_each_file_as_from_the_checkpoint(saved, tmp_path):
    model, folder, files = saved
    expected = values_of(model.weights)
    expected["head.weight"] = expected.pop("top10/kernel")
    for name in [*files, "checkpoint/model"]:
        out = tmp_path / "out.safetensors"
        tk.convert(folder / name, out, strip_optimizer=True, rename={"top10/kernel": "head.weight"}, force=True)
        assert_same_arrays(tk.load(out), expected)


def test_a_shard_or_its_folder_means_the_whole_and_a_missing_one_shows(keras, tmp_path):
    model = scramble(keras.Sequential([keras.Input((9,)), *(keras.layers.Dense(9) for _ in range(3))]))
    model.save_weights(tmp_path / "m.weights.h5", max_shard_size=365 / 2**30)
    for path in [tmp_path, tmp_path / "m_00001.weights.h5"]:
        assert_same_arrays(by_readable_name(path), values_of(model.weights))
    (tmp_path / "m_00001.weights.h5").unlink()
    with pytest.raises(tk.NotFoundError, match=r"m_00001\.weights\.h5"):
        tk.load(tmp_path)
    assert tk.verify(tmp_path).intact == 4

    index = tmp_path / "m.weights.json"
    index.write_text(json.dumps({"weight_map": {"/vars": "../elsewhere.weights.h5"}}))
    with pytest.raises(tk.UnsupportedError, match="only files beside the index"):
        tk.open(index)


def test_a_name_that_the_file_does_not_settle_stays_a_number(keras, tmp_path):
    class Custom(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight((2, 2), name="gain")

        def call(self, x):
            return x @ self.gain

    norm = keras.layers.BatchNormalization(scale=False, name="norm")
    model = scramble(keras.Sequential([keras.Input((2,)), norm, Custom(name="custom")], name="m"))
    model.save_weights(tmp_path / "m.weights.h5")
    model.save(tmp_path / "m.keras")
    known = {"m/norm/moving_mean", "m/norm/moving_variance", "m/custom/0"}
    assert set(by_readable_name(tmp_path / "m.weights.h5")) == known | {"m/norm/0"}
    assert set(by_readable_name(tmp_path / "m.keras")) == known | {"m/norm/beta"}


def test_a_subclassed_model_and_bfloat16(keras, tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.second = keras.layers.Dense(2, dtype="bfloat16")
            self.blocks = [keras.layers.Dense(3, name="block"), keras.layers.LayerNormalization(name="norm")]

        def call(self, x):
            return self.second(self.blocks[1](self.blocks[0](x)))

    model = Net()
    model(np.ones((1, 4)))
    scramble(model).save_weights(tmp_path / "m.weights.h5")
    assert_same_arrays(by_readable_name(tmp_path / "m.weights.h5"), values_of(model.weights))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
@pytest.mark.parametrize("optimizer", ["SGD", "RMSprop", "AdamW"])
def test_moving_averages_can_be_promoted(keras, tmp_path, name, optimizer):
    layers = [keras.Input((2,)), keras.layers.Dense(3, trainable=False), keras.layers.Dense(4)]
    model = scramble(keras.Sequential(layers), getattr(keras.optimizers, optimizer)(use_ema=True))
    model.save(tmp_path / name)
    tk.convert(tmp_path / name, tmp_path / "out.npz", promote_averages=True, strip_optimizer=True)
    averages = zip(model.trainable_variables, model.optimizer._model_variables_moving_average, strict=True)
    expected = values_of(model.weights) | {weight.path: average.numpy() for weight, average in averages}
    assert_same_arrays(tk.load(tmp_path / "out.npz"), expected)


def test_the_layout_of_keras_1_with_its_lists_in_parts(tmp_path):
    with h5py.File(tmp_path / "old.hdf5", "w") as file:
        file.attrs["layer_names0"], file.attrs["layer_names1"] = np.array([b"dense_1"]), np.array([b"dense_2"])
        for layer in ("dense_1", "dense_2"):
            file[f"{layer}/{layer}_W:0"] = numbers(2, 3)
            file[layer].attrs["weight_names"] = np.array([f"{layer}_W:0".encode()])
        file["unlisted"] = numbers(1)
    assert set(by_readable_name(tmp_path / "old.hdf5")) == {"dense_1/dense_1_W", "dense_2/dense_2_W", "unlisted"}


def test_a_keras_file_is_checked_and_may_be_compressed(keras, tmp_path):
    model = scramble(keras.Sequential([keras.Input((9,)), keras.layers.Dense(9)]))
    model.save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as old, zipfile.ZipFile(tmp_path / "small", "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_same_arrays(by_readable_name(tmp_path / "small"), values_of(model.weights))
    assert tk.verify(tmp_path / "m.keras").unchecked == 0
    damage(tmp_path / "m.keras", model.get_weights()[0])
    with pytest.raises(tk.CorruptError, match=r"m\.keras/model\.weights\.h5: tensor .*checksum"):
        tk.load(tmp_path / "m.keras", ["layers/dense/vars/0"])

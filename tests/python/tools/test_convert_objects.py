"""`convert` on object checkpoints. TensorFlow writes each source and restores each result."""

import importlib

import numpy as np
import pytest
import safetensors.numpy

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def make_model(keras):
    layers = [keras.layers.Dense(3, name="hidden"), keras.layers.BatchNormalization(name="norm")]
    return keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(2, name="head")], name="net")


@pytest.fixture(scope="module", params=["keras", "tf_keras", "tf_keras, with slots"])
def trained(request, tf, tmp_path_factory):
    """Keras, a model after two steps, its optimizer, and a checkpoint of the two."""
    keras = importlib.import_module(request.param.split(",")[0])
    model = make_model(keras)
    has_slots = "slots" in request.param
    optimizer = keras.optimizers.legacy.Adam(0.1) if has_slots else keras.optimizers.Adam(0.1, use_ema=True)
    model.compile(optimizer, "mse", run_eagerly=True)
    for step in range(2):
        model.train_on_batch(np.arange(8.0).reshape(2, 4) + step, np.ones((2, 2)))
    path = tf.train.Checkpoint(model=model, opt=optimizer).save(str(tmp_path_factory.mktemp("keras") / "ckpt"))
    return keras, model, optimizer, path


def assert_weights(model, expected):
    for found, weight in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(found, weight)


def test_a_stripped_checkpoint_restores_the_whole_model_and_holds_nothing_else(tf, trained, tmp_path):
    keras, model, _, path = trained
    result = tk.convert(path, tmp_path / "m", strip_optimizer=True)
    assert len(result.written) == len(model.weights) + 2
    assert not [name for name in result.written if "opt/" in name or "optimizer" in name.lower()]
    fresh = make_model(keras)
    tf.train.Checkpoint(model=fresh).restore(result.path).assert_consumed()
    assert_weights(fresh, model.get_weights())


def test_a_renamed_model_restores_under_its_new_name(tf, trained, tmp_path):
    keras, model, _, path = trained
    result = tk.convert(path, tmp_path / "m", strip_optimizer=True, rename={"model/(.*)": r"parts/backbone/\1"})
    fresh = make_model(keras)
    tf.train.Checkpoint(parts={"backbone": fresh}).restore(result.path).assert_consumed()
    assert_weights(fresh, model.get_weights())


def test_one_object_becomes_the_root_of_a_checkpoint(tf, trained, tmp_path):
    keras, model, _, path = trained
    result = tk.convert(path, tmp_path / "m", from_object="model", strip_optimizer=True)
    fresh = make_model(keras)
    tf.train.Checkpoint(fresh).read(result.path).assert_consumed()
    assert_weights(fresh, model.get_weights())


def test_an_export_has_the_names_of_the_layers(trained, tmp_path):
    _, model, _, path = trained
    result = tk.convert(path, tmp_path / "m.safetensors", strip_optimizer=True, exclude="save_counter")
    assert "_CHECKPOINTABLE_OBJECT_GRAPH" in result.left_out
    expected = {getattr(weight, "path", weight.name).removesuffix(":0"): weight for weight in model.weights}
    found = safetensors.numpy.load_file(tmp_path / "m.safetensors")
    assert sorted(found) == sorted(expected)
    assert any(name.endswith("hidden/kernel") for name in found)
    for name, weight in expected.items():
        np.testing.assert_array_equal(found[name], weight.numpy())


def test_the_averages_of_a_keras_optimizer_can_become_the_weights(tf, trained, tmp_path):
    keras, model, optimizer, path = trained
    options = {"strip_optimizer": True, "promote_averages": True}
    if not getattr(optimizer, "use_ema", False):
        with pytest.raises(tk.InvalidArgumentError, match="no moving averages"):
            tk.convert(path, tmp_path / "m", **options)
        return
    fresh = make_model(keras)
    tf.train.Checkpoint(model=fresh).restore(tk.convert(path, tmp_path / "m", **options).path).assert_consumed()
    assert tk.diff(
        tmp_path / "m", tk.convert(path, tmp_path / "m.safetensors", from_object="model", **options).path
    ).same
    assert not np.array_equal(fresh.get_weights()[0], model.get_weights()[0])
    for found, average in zip(fresh.trainable_variables, optimizer._model_variables_moving_average, strict=True):
        np.testing.assert_array_equal(found.numpy(), average.numpy())


@pytest.fixture
def objects(tf):
    """Makes a Checkpoint from nested dicts, whose lists become variables."""

    def build(tree):
        if isinstance(tree, dict):
            return tf.train.Checkpoint(**{name: build(child) for name, child in tree.items()})
        return tf.Variable(tree, dtype=tf.float32) if isinstance(tree, list) else tree

    return build


def zeroed(tree):
    return (
        {name: zeroed(child) for name, child in tree.items()}
        if isinstance(tree, dict)
        else np.zeros_like(tree).tolist()
    )


def values_of(live, tree):
    if isinstance(tree, dict):
        return {name: values_of(getattr(live, name), child) for name, child in tree.items()}
    return live.numpy().tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"format": "v1"}, {"a": {"w": [[1, 2]], "b": [3]}, "c": {"w": [[4, 5]]}}),
        ({"include": "a/.*"}, {"a": {"w": [[1, 2]], "b": [3]}}),
        ({"exclude": "a/w" + VALUE, "transpose": "c/w"}, {"a": {"b": [3]}, "c": {"w": [[4], [5]]}}),
        ({"rename": {"a/w": "c/v"}}, {"a": {"b": [3]}, "c": {"v": [[1, 2]], "w": [[4, 5]]}}),
        ({"rename": {"a/(.*)": r"c/\1", "c/(.*)": r"a/\1"}}, {"c": {"w": [[1, 2]], "b": [3]}, "a": {"w": [[4, 5]]}}),
        ({"rename": {"(.*)": r"a/\1"}}, {"a": {"a": {"w": [[1, 2]], "b": [3]}, "c": {"w": [[4, 5]]}}}),
        ({"rename": {"a/b" + VALUE: "x.y" + VALUE}, "include": "a/b"}, {"x.y": [3]}),
        ({"rename": {"a/b": "c/w"}, "exclude": ".*/w"}, {"c": {"w": [3]}}),
        ({"rules": "a/w c/w -> both/w | concatenate 0"}, {"a": {"b": [3]}, "both": {"w": [[1, 2], [4, 5]]}}),
        ({"rules": "c/w -> c/w c/v | split 1", "include": "c/w"}, {"c": {"w": [[4]], "v": [[5]]}}),
    ],
)
def test_tensorflow_restores_an_edited_graph(objects, tmp_path, options, expected):
    source = objects({"a": {"w": [[1, 2]], "b": [3]}, "c": {"w": [[4, 5]]}}).write(str(tmp_path / "source"))
    if "rules" in options:
        (tmp_path / "my.rules").write_text(options["rules"])
        options = options | {"rules": tmp_path / "my.rules"}
    live = objects(zeroed(expected))
    live.read(tk.convert(source, tmp_path / "m", **options).path).assert_consumed()
    assert values_of(live, expected) == expected


def test_tensorflow_notices_a_variable_that_was_left_out(objects, tmp_path):
    source = objects({"a": [1], "b": [2]}).write(str(tmp_path / "source"))
    status = objects({"a": [0], "b": [0]}).read(tk.convert(source, tmp_path / "m", exclude="b").path)
    with pytest.raises(AssertionError):
        status.assert_existing_objects_matched()


def test_slots_follow_their_variables_and_their_optimizer(tf, objects, tmp_path):
    def with_slots(variables, gradient):
        optimizer = tf.compat.v1.train.AdamOptimizer()
        optimizer.apply_gradients([(tf.constant([gradient]), variable) for variable in variables])
        return optimizer

    w, gone, new_w = tf.Variable([1.0]), tf.Variable([2.0]), tf.Variable([0.0])
    old, new = with_slots([w, gone], 3.0), with_slots([new_w], 0.0)
    source = objects({"net": {"w": w, "gone": gone}, "opt": old}).write(str(tmp_path / "source"))
    result = tk.convert(source, tmp_path / "m", exclude="net/gone", rename={"net/w": "v", "opt/(.*)": r"adam/\1"})
    assert "v/.OPTIMIZER_SLOT/adam/m" + VALUE in result.written
    assert list(result.left_out.values()).count("is a slot of a variable that is gone") == 2
    objects({"v": new_w, "adam": new}).read(result.path).assert_consumed()
    assert new.get_slot(new_w, "m").numpy() == old.get_slot(w, "m").numpy() != 0


def test_a_hash_table_moves_whole_or_not_at_all(tf, objects, tmp_path):
    old, new = (tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1) for _ in range(2))
    old.insert(["x"], [7])
    source = objects({"words": old}).write(str(tmp_path / "source"))
    objects({"vocab": new}).read(tk.convert(source, tmp_path / "m", rename={"words/(.*)": r"vocab/\1"}).path)
    assert new.lookup(tf.constant("x")) == 7
    for options in (
        {"exclude": ".*-keys"},
        {"rename": {"words/table-keys": "a/table-keys"}},
        {"rename": {".*-keys": "k"}},
    ):
        with pytest.raises(tk.InvalidArgumentError, match=r"all of its tensors|renamed alike|must still end in"):
            tk.convert(source, tmp_path / "n", **options)


@pytest.mark.parametrize("new_name", ["c/w", "c", "x//y"])
def test_a_path_that_is_taken_or_malformed_is_refused(objects, tmp_path, new_name):
    source = objects({"a": [1], "c": {"w": [2]}}).write(str(tmp_path / "source"))
    with pytest.raises(tk.InvalidArgumentError, match=r"two objects|empty step"):
        tk.convert(source, tmp_path / "m", rename={"a": new_name})


def test_unnamed_variables_are_exported_by_path(objects, tmp_path):
    source = objects({"a": {"w": [1]}, "b": [2]}).write(str(tmp_path / "source"))
    assert sorted(np.load(tk.convert(source, tmp_path / "m.npz").path)) == ["a/w", "b"]

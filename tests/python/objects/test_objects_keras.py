"""Keras 3's models and optimizers as children, with TensorFlow as the judge of the graph."""

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, CheckpointManager

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")

INPUTS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module")
def keras(tf):
    import keras

    return keras


def make(keras, seed, dropout=0.5):
    keras.utils.set_random_seed(seed)
    inputs, layers = keras.Input((3,)), keras.layers
    hidden = layers.Dropout(dropout)(layers.BatchNormalization()(layers.Dense(3)(inputs)))
    return keras.Model(inputs, layers.Dense(3)(hidden))


def take_step(model, optimizer):
    optimizer.apply([variable * 0.5 + 1 for variable in model.trainable_variables], model.trainable_variables)
    model(INPUTS, training=True)


def values(*owners):
    return [variable.numpy().tolist() for owner in owners for variable in owner.variables]


@pytest.mark.parametrize("scales_loss", [False, True])
def test_a_model_in_a_dict_and_an_unbuilt_optimizer_carry_on_bit_for_bit(keras, tmp_path, scales_loss):
    def run(seed):
        optimizer = keras.optimizers.Adam(0.1 + seed)
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer) if scales_loss else optimizer
        return Checkpoint(a_optimizer=optimizer, nets={"main": make(keras, seed)})

    source, target = run(1), run(2)
    take_step(source.nets["main"], source.a_optimizer)
    target.read(source.write(tmp_path / "c"), strict=True).assert_consumed()
    for one in (source, target):
        take_step(one.nets["main"], one.a_optimizer)
    assert values(target.nets["main"], target.a_optimizer) == values(source.nets["main"], source.a_optimizer)


def test_tensorflow_and_we_restore_each_others_checkpoints_of_a_model(keras, tf, tmp_path):
    """TensorFlow does not store the seeds of dropout, so this model has none."""
    model, optimizer = make(keras, 1, 0), keras.optimizers.Adam()
    take_step(model, optimizer)
    ours = Checkpoint(model=model, optimizer=optimizer).write(tmp_path / "ours")
    theirs = tf.train.Checkpoint(model=model, optimizer=optimizer).write(str(tmp_path / "theirs"))

    fresh, unbuilt = make(keras, 2, 0), keras.optimizers.Adam()
    Checkpoint(model=fresh, optimizer=unbuilt).read(theirs).assert_consumed()
    assert values(fresh, unbuilt) == values(model, optimizer)

    fresh, built = make(keras, 3, 0), keras.optimizers.Adam()
    built.build(fresh.trainable_variables)
    tf.train.Checkpoint(model=fresh, optimizer=built).read(ours).assert_consumed()
    assert values(fresh, built) == values(model, optimizer)


def test_an_optimizer_that_was_built_for_other_variables_is_refused(keras, tmp_path):
    model, optimizer = make(keras, 1), keras.optimizers.Adam()
    optimizer.build(model.layers[1].trainable_variables)
    path = Checkpoint(model=model, optimizer=optimizer).write(tmp_path / "c")
    fresh, other = make(keras, 2), keras.optimizers.Adam()
    other.build(fresh.layers[-1].trainable_variables)
    with pytest.raises(tk.MismatchError, match="frozen or moved"):
        Checkpoint(model=fresh, optimizer=other).read(path)
    Checkpoint(model=fresh, optimizer=other).read(path, exclude="optimizer", strict=True)
    assert values(fresh) == values(model)


def test_a_model_that_is_not_built_stops_a_resume_and_is_filled_later_after_a_read(keras, tmp_path):
    source, target = (keras.Sequential([keras.layers.Dense(2)]) for _ in range(2))
    source(INPUTS)
    path = CheckpointManager(Checkpoint(model=source, w=np.ones(1)), tmp_path, 1).save()
    with pytest.raises(tk.MismatchError, match="not built yet"):
        CheckpointManager(Checkpoint(model=target, w=np.ones(1)), tmp_path, 1).restore_or_initialize()
    status = Checkpoint(model=target, w=np.ones(1)).restore(path)
    target(INPUTS)
    status.restore_deferred().assert_consumed()
    assert values(target) == values(source)


def test_an_adapted_layer_works_after_a_restore_or_warns_at_the_save(keras, tmp_path):
    source, target = keras.layers.Normalization(), keras.layers.Normalization()
    source.adapt(INPUTS)
    target.build(INPUTS.shape)
    Checkpoint(layer=target).read(Checkpoint(layer=source).write(tmp_path / "c")).assert_consumed()
    assert np.array_equal(target(INPUTS), source(INPUTS))
    with pytest.warns(tk.CheckpointWarning, match="adapt"):
        Checkpoint(layer=keras.layers.StringLookup()).write(tmp_path / "c")


def test_a_variable_alone_is_saved_and_filled_by_name(keras, tmp_path):
    target = keras.Variable(np.zeros(2, "f4"))
    tk.load_into(tk.save(tmp_path / "m", {"v": keras.Variable(np.ones(2, "f4"))}), {"v": target})
    assert target.numpy().tolist() == [1, 1]


def test_a_keras_2_model_is_not_left_out_in_silence(tf, tmp_path):
    import tf_keras

    model = tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(3,))])
    with pytest.warns(tk.CheckpointWarning, match="'model' in 'nets', a Sequential, is left out"):
        Checkpoint(nets={"model": model}).write(tmp_path / "c")

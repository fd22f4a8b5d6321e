"""Models with operations, Lambdas and classes of the user's own between their layers."""

import importlib
import warnings

import numpy as np
import pytest

import tensorkeep as tk
from porting import channels_first, error_of, module_of, port_and_mend, randomise, save_as


@pytest.fixture
def saved(tf, torch, tmp_path):
    """Makes a model of `function` and gives its file, an example for the module and Keras' output for that."""

    def save(shape, function, keras=tf.keras):
        start = keras.Input(shape)
        model = randomise(keras.Model(start, function(start)))
        inputs = np.random.default_rng(5).standard_normal((2, *shape), np.float32)
        example = channels_first(torch, inputs) if inputs.ndim == 4 else torch.from_numpy(inputs)
        name = "model.keras" if keras is tf.keras else "model.h5"
        return save_as(tf, model, tmp_path / name), example, model(inputs)

    return save


def assert_ported(torch, module, source, example, expected, **options):
    assert not port_and_mend(torch, source, module, example, **options).differences
    assert error_of(torch, module, example, expected) < 1e-4


# How the layers `a` and `b` get their inputs and are joined, in a way that makes them no twins.
BRANCHES = {
    "constants": lambda keras, a, b, x: 0.7 * a(x[:, :4]) + 0.3 * b(x[:, :4]),
    "slices": lambda keras, a, b, x: a(x[:, 4:]) + b(x[:, :4]),
    "split": lambda keras, a, b, x: (lambda parts: a(parts[1]) + b(parts[0]))(keras.ops.split(x, 2, axis=1)),
    "lambda": lambda keras, a, b, x: keras.layers.Lambda(lambda both: both[1] - both[0])([a(x[:, :4]), b(x[:, :4])]),
}


@pytest.mark.parametrize("case", BRANCHES)
def test_branches_that_only_look_alike_are_in_doubt(tf, torch, saved, case):
    dense, linear = tf.keras.layers.Dense, torch.nn.Linear
    source, example, _ = saved((8,), lambda x: BRANCHES[case](tf.keras, dense(4), dense(4), x))
    module = module_of(torch, lambda net, x: net.p(x[:, :4]) - net.q(x[:, 4:]), p=linear(4, 4), q=linear(4, 4))
    with pytest.raises(tk.MismatchError, match=r"(?s)could be any of several like layers.*: '\.\.\.'"):
        tk.port(source, module, example)


def test_an_einsum_is_a_dense_layer_only_in_that_layout(tf, torch, saved):
    einsum = tf.keras.layers.EinsumDense
    module = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False))
    assert_ported(torch, module, *saved((4,), einsum("ab,bc->ac", 4)))
    source, example, expected = saved((4,), einsum("ab,cb->ac", 4, name="turned"))
    with pytest.raises(tk.MismatchError, match="EinsumDense with another layout"):
        tk.port(source, module, example)
    assert_ported(torch, module, source, example, expected, pairs={"turned/kernel": "0.weight"})


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_features_are_followed_through_operations(tf, torch, saved, package):
    keras = tf.keras if package == "keras" else importlib.import_module(package)
    ops, mean = (keras.ops, keras.ops.mean) if package == "keras" else (tf, tf.reduce_mean)

    def function(x):
        columns = mean(keras.layers.Conv2D(4, 3)(x) ** 2, axis=1)
        return keras.layers.Dense(3)(ops.reshape(ops.expand_dims(columns, 1), (-1, 16)))

    parts = {"conv": torch.nn.Conv2d(3, 4, 3), "top": torch.nn.Linear(16, 3)}
    module = module_of(torch, lambda net, x: net.top((net.conv(x) ** 2).mean(2).flatten(1)), **parts)
    assert_ported(torch, module, *saved((6, 6, 3), function, keras))


@pytest.mark.parametrize("case", ["crop", "pad", "pad in the layer"])
def test_margins_that_the_config_does_not_show_are_no_difference(tf, torch, saved, case):
    layers = tf.keras.layers
    pad = type("Pad", (layers.Layer,), {"call": lambda _, x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])})()
    margins, step = (layers.CenterCrop(4, 4), -1) if case == "crop" else (pad, int(case == "pad"))
    conv = torch.nn.Conv2d(3, 4, 3, padding=int(step == 0))
    module = module_of(torch, lambda net, x: net.conv(torch.nn.functional.pad(x, [step] * 4)), conv=conv)
    source, example, expected = saved((6, 6, 3), lambda x: layers.Conv2D(4, 3)(margins(x)))
    assert_ported(torch, module, source, example, np.moveaxis(expected, -1, 1))


def test_a_flat_output_in_another_order_is_warned_of(tf, torch, saved):
    source, example, _ = saved((4, 4, 3), lambda x: tf.keras.layers.Flatten()(tf.keras.layers.Conv2D(4, 3)(x)))
    conv = torch.nn.Conv2d(3, 4, 3)
    with pytest.warns(UserWarning, match="The flat output '0' holds an image"):
        tk.port(source, torch.nn.Sequential(conv, torch.nn.Flatten()), example)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tk.port(source, module_of(torch, lambda net, x: net.conv(x).permute(0, 2, 3, 1).flatten(1), conv=conv), example)


@pytest.mark.parametrize("is_sequential", [False, True])
def test_a_transformer_of_the_user_s_own_classes(tf, torch, saved, is_sequential):
    layers, nn = tf.keras.layers, torch.nn

    class Positions(layers.Layer):
        def build(self, shape):
            self.table = self.add_weight((1, *shape[1:]))

        def call(self, x):
            return x + self.table

    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.att = layers.MultiHeadAttention(2, 4)
            self.ffn = tf.keras.Sequential([layers.Dense(8, activation="relu"), layers.Dense(8)])
            self.layernorm2, self.layernorm1 = (layers.LayerNormalization(epsilon=1e-5) for _ in range(2))

        def call(self, x):
            x = self.layernorm1(x + self.att(x, x))
            return self.layernorm2(x + self.ffn(x))

    blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2)
    table = nn.Parameter(torch.zeros(1, 5, 8))
    module = module_of(torch, lambda net, x: net.blocks(x + net.table), blocks=blocks, table=table)
    # The blocks are made in another order than they run in.
    last, first, positions = Block(), Block(), Positions()
    stack = tf.keras.Sequential([positions, first, last]) if is_sequential else lambda x: last(first(positions(x)))
    assert_ported(torch, module, *saved((5, 8), stack))


def test_the_heads_of_a_variational_encoder_pair_by_their_names(tf, torch, saved):
    layers, linear = tf.keras.layers, torch.nn.Linear
    heads = [layers.Dense(4, name=name) for name in ("z_mean", "z_log_var")]
    sample = layers.Lambda(lambda both: both[0] + 2 * both[1])
    module = module_of(torch, lambda net, x: 2 * net.logvar(x) + net.mu(x), logvar=linear(4, 4), mu=linear(4, 4))
    assert_ported(torch, module, *saved((4,), lambda x: sample([head(x) for head in heads])))


def test_the_projections_around_a_plain_attention(tf, torch, saved):
    layers = tf.keras.layers
    parts = {name: torch.nn.Linear(4, 4) for name in "cba"}
    module = module_of(torch, lambda net, x: (net.a(x) @ net.b(x).mT).softmax(-1) @ net.c(x), **parts)
    assert_ported(torch, module, *saved((3, 4), lambda x: layers.Attention()([layers.Dense(4)(x) for _ in "qvk"])))


def test_the_statistics_of_a_normalization_fill_buffers(tf, torch, tmp_path):
    inputs = np.random.default_rng(6).standard_normal((2, 4), np.float32)
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Normalization(name="normalization")])
    model.layers[0].adapt(inputs * 3 + 1)
    module = module_of(torch, lambda net, x: (x - net.mean) / net.var.sqrt())
    module.register_buffer("mean", torch.zeros(4))
    module.register_buffer("var", torch.ones(4))
    pairs = {"normalization/mean": "mean", "normalization/variance": "var", "normalization/count": None}
    source = save_as(tf, model, tmp_path / "model.keras")
    assert_ported(torch, module, source, torch.from_numpy(inputs), model(inputs), pairs=pairs)

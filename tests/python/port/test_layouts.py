"""Each kind of layer, and each setting that is compared, against Keras' own outputs."""

import numpy as np
import pytest

from porting import channels_first, error_of, module_of, port_and_mend, randomise, save_as

LINE, IMAGE, VOLUME = (9, 4), (8, 7, 4), (5, 4, 6, 4)

# The shape of the input, the layers of Keras, those of PyTorch, and the settings in which the latter are off.
IMAGE_CASES = {
    "conv1d": (LINE, "Conv1D(6, 3)", "Conv1d(4, 6, 3)", ""),
    "causal": (LINE, "Conv1D(6, 3, padding='causal', dilation_rate=2)", "Conv1d(4, 6, 3)", "dilation padding"),
    "conv3d": (VOLUME, "Conv3D(4, (2, 3, 2), strides=2)", "Conv3d(4, 4, (2, 3, 2))", "stride"),
    "same": (IMAGE, "Conv2D(4, 3, strides=2, padding='same')", "Conv2d(4, 4, 3, 2, 1)", "padding"),
    "even": (IMAGE, "Conv2D(4, (2, 4), padding='same')", "Conv2d(4, 4, (2, 4), padding='same')", ""),
    "padded": (IMAGE, "ZeroPadding2D(2), Conv2D(4, 3)", "Conv2d(4, 4, 3, padding=2)", ""),
    "grouped": (IMAGE, "Conv2D(6, 3, groups=2)", "Conv2d(4, 6, 3, groups=2)", ""),
    "depthwise": (IMAGE, "DepthwiseConv2D(3, depth_multiplier=2)", "Conv2d(4, 8, 3, groups=4)", ""),
    "depthwise1d": (LINE, "DepthwiseConv1D(3)", "Conv1d(4, 4, 3, groups=4)", ""),
    "separable": (
        IMAGE,
        "SeparableConv2D(5, 3, depth_multiplier=2)",
        "Conv2d(4, 8, 3, groups=4, bias=False), Conv2d(8, 5, 1)",
        "",
    ),
    "transposed": (IMAGE, "Conv2DTranspose(4, 2, strides=2)", "ConvTranspose2d(4, 4, 2, 2)", ""),
    "transposed same": (IMAGE, "Conv2DTranspose(3, 3, 2, 'same')", "ConvTranspose2d(4, 3, 3, 2, 1, 1)", "padding"),
    "transposed1d": (LINE, "Conv1DTranspose(3, 4, 2, 'same')", "ConvTranspose1d(4, 3, 4, 2, 1)", ""),
    "transposed3d": (VOLUME, "Conv3DTranspose(3, 2)", "ConvTranspose3d(4, 3, 2)", ""),
    "dense as convolution": (IMAGE, "Dense(4)", "Conv2d(4, 4, 1)", ""),
    "batch norm": (IMAGE, "BatchNormalization(scale=False)", "BatchNorm2d(4)", "epsilon"),
    "folded": (
        LINE,
        "Conv1D(4, 3), BatchNormalization(epsilon=1e-5)",
        "Conv1d(4, 4, 3, bias=False), BatchNorm1d(4)",
        "",
    ),
    "group norm": (IMAGE, "GroupNormalization(2)", "GroupNorm(4, 4)", "epsilon num_groups"),
    "prelu": (IMAGE, "Conv2D(5, 1), PReLU(shared_axes=[1, 2])", "Conv2d(4, 5, 1), PReLU(5)", ""),
    "pooling": (IMAGE, "Conv2D(4, 1), MaxPooling2D(3, 2, 'same')", "Conv2d(4, 4, 1), MaxPool2d(3, 2, 1)", "padding"),
    "average": (
        IMAGE,
        "Conv2D(4, 1), AveragePooling2D(3, 1, 'same')",
        "Conv2d(4, 4, 1), AvgPool2d(3, 1, 1)",
        "count_include_pad",
    ),
    "flatten1d": (LINE, "Conv1D(3, 3), Flatten(), Dense(5)", "Conv1d(4, 3, 3), Flatten(), Linear(21, 5)", ""),
    "flatten3d": (VOLUME, "Conv3D(2, 3), Flatten(), Dense(5)", "Conv3d(4, 2, 3), Flatten(), Linear(48, 5)", ""),
    "flattened input": (IMAGE, "Flatten(), Dense(5)", "Flatten(), Linear(224, 5)", ""),
    "norm after flatten": (
        IMAGE,
        "Conv2D(2, 5), Flatten(), BatchNormalization(), Dense(3)",
        "Conv2d(4, 2, 5), Flatten(), BatchNorm1d(24), Linear(24, 3)",
        "epsilon",
    ),
    "decoder": (
        (5,),
        "Dense(24), BatchNormalization(), ReLU(), Reshape((3, 2, 4)), Conv2DTranspose(5, 2)",
        "Linear(5, 24), BatchNorm1d(24), ReLU(), Unflatten(1, (4, 3, 2)), ConvTranspose2d(4, 5, 2)",
        "epsilon",
    ),
}

# The layers of Keras, that of PyTorch, and the output of the latter in terms of `layer` and `x`.
SEQUENCE = "return_sequences=True"
SEQUENCE_CASES = {
    "simple": (f"SimpleRNN(5, {SEQUENCE})", "RNN(4, 5, batch_first=True)", "layer(x)[0]"),
    "relu": ("SimpleRNN(5, 'relu')", "RNN(4, 5, 1, 'relu', batch_first=True)", "layer(x)[0][:, -1]"),
    "time first": ("LSTM(4, use_bias=False)", "LSTM(4, 4)", "layer(x.transpose(0, 1))[1][0][0]"),
    "stacked": (f"GRU(4, {SEQUENCE}), GRU(4, {SEQUENCE}), GRU(4)", "GRU(4, 4, 3, batch_first=True)", "layer(x)[1][-1]"),
    "cells": ("RNN([LSTMCell(4), LSTMCell(4)])", "LSTM(4, 4, 2, batch_first=True)", "layer(x)[0][:, -1]"),
    "both directions": (
        f"Bidirectional(GRU(2, {SEQUENCE})), Bidirectional(GRU(2, {SEQUENCE}))",
        "GRU(4, 2, 2, batch_first=True, bidirectional=True)",
        "layer(x)[0]",
    ),
    "last of both": (
        "Bidirectional(LSTM(3))",
        "LSTM(4, 3, batch_first=True, bidirectional=True)",
        "layer(x)[1][0].transpose(0, 1).flatten(1)",
    ),
    "layer norm": ("LayerNormalization((1, 2), 1e-5)", "LayerNorm((9, 4))", "layer(x)"),
    "each step": (
        "TimeDistributed(Dense(4)), Flatten(), Dense(2)",
        "Sequential(Linear(4, 4), Flatten(), Linear(36, 2))",
        "layer(x)",
    ),
}


def stack_of(tf, tmp_path, shape, layers):
    """The file of a Sequential model, an input and its output."""
    keras = tf.keras
    known = {name: getattr(keras.layers, name) for name in dir(keras.layers)}
    model = randomise(keras.Sequential([keras.Input(shape), *eval(f"[{layers}]", known)]))
    inputs = np.random.default_rng(1).standard_normal((2, *shape), np.float32)
    return save_as(tf, model, tmp_path / "model.keras"), inputs, model(inputs)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", IMAGE_CASES)
def test_layers_that_have_their_channels_first(tf, torch, tmp_path, case):
    shape, layers, counterparts, settings = IMAGE_CASES[case]
    source, inputs, expected = stack_of(tf, tmp_path, shape, layers)
    module, example = eval(f"Sequential({counterparts})", dict(vars(torch.nn))), channels_first(torch, inputs)
    report = port_and_mend(torch, source, module, example)
    assert sorted(difference.setting for difference in report.differences) == settings.split()
    assert error_of(torch, module, example, np.moveaxis(expected, -1, 1)) < 1e-4
    assert not port_and_mend(torch, source, module, example).differences


@pytest.mark.parametrize("case", SEQUENCE_CASES)
def test_layers_over_sequences(tf, torch, tmp_path, case):
    layers, counterpart, output = SEQUENCE_CASES[case]
    source, inputs, expected = stack_of(tf, tmp_path, LINE, layers)
    layer, example = eval(counterpart, dict(vars(torch.nn))), torch.from_numpy(inputs)
    module = module_of(torch, lambda net, x: eval(output, {"layer": net.layer, "x": x}), layer=layer)
    assert not port_and_mend(torch, source, module, example).differences
    assert error_of(torch, module, example, expected) < 1e-4


@pytest.mark.parametrize("kind", ["model.keras", "checkpoint"])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("is_attention", [False, True])
def test_a_layer_that_runs_along_the_batch_is_noticed(tf, torch, tmp_path, kind, batch_first, is_attention):
    layers, nn, start = tf.keras.layers, torch.nn, tf.keras.Input((5, 4))
    end = (
        layers.MultiHeadAttention(2, 2)(start, start) if is_attention else layers.LSTM(2, return_sequences=True)(start)
    )
    source = save_as(tf, tf.keras.Model(start, end), tmp_path / kind)
    layer = (nn.MultiheadAttention if is_attention else nn.LSTM)(4, 2, batch_first=batch_first)
    module = module_of(torch, lambda net, x: net.layer(*[x] * (3 if is_attention else 1))[0], layer=layer)
    assert ("batch_first" not in str(port_and_mend(torch, source, module, torch.ones(1, 5, 4)))) == batch_first
    if kind == "model.keras" and not batch_first:
        assert "batch_first" not in str(port_and_mend(torch, source, module, torch.ones(5, 1, 4)))


def attention_by_hand(net, x, memory):
    query, key, value = (
        layer(y).unflatten(-1, (2, 3)).transpose(1, 2) for layer, y in ((net.c, x), (net.a, memory), (net.d, memory))
    )
    weights = (query @ key.transpose(-1, -2) / 3**0.5).softmax(-1)
    return net.b((weights @ value).transpose(1, 2).flatten(2))


@pytest.mark.parametrize("memory_size", [6, 4])
@pytest.mark.parametrize("is_by_hand", [False, True])
def test_attention_to_another_sequence(tf, torch, tmp_path, memory_size, is_by_hand):
    keras, nn = tf.keras, torch.nn
    ends = [keras.Input((5, 6)), keras.Input((3, memory_size))]
    model = randomise(keras.Model(ends, keras.layers.MultiHeadAttention(2, 3)(*ends)))
    inputs = [np.random.default_rng(2).standard_normal((2, *end.shape[1:]), np.float32) for end in ends]
    if is_by_hand:
        sizes = {"a": memory_size, "b": 6, "c": 6, "d": memory_size}
        module = module_of(torch, attention_by_hand, **{name: nn.Linear(size, 6) for name, size in sizes.items()})
    else:
        stock = nn.MultiheadAttention(6, 2, kdim=memory_size, vdim=memory_size, batch_first=True)
        module = module_of(torch, lambda net, x, memory: net.stock(x, memory, memory)[0], stock=stock)
    example = tuple(map(torch.from_numpy, inputs))
    port_and_mend(torch, save_as(tf, model, tmp_path / "model.keras"), module, example)
    assert error_of(torch, module, example, model(inputs)) < 1e-4

"""Ways in which real models are put together. Each is ported rightly, or refused, from every kind of file."""

import numpy as np
import pytest

import tensorkeep as tk
from porting import channels_first, error_of, module_of, port_and_mend, randomise, save_as

STRUCTURES = {}

# The files that cannot tell two layers apart. Some keep the names of attributes, and others do not.
WITHOUT_CONFIG = ["model.weights.h5", "checkpoint", "saved_model"]
REFUSED = dict.fromkeys(["two_towers", "two_heads", "directions_apart"], WITHOUT_CONFIG)
REFUSED["own_class_of_layer"] = ["model.h5", "model.weights.h5", "saved_model"]
REFUSED["own_class_of_model"] = ["model.h5", "saved_model"]


def structure(make):
    """`make` gives a model and its module."""
    STRUCTURES[make.__name__] = make


@structure
def transformer(keras, layers, torch, nn):
    x = start = keras.Input((5, 8))
    for _ in range(2):
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.MultiHeadAttention(2, 4)(x, x))
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.Dense(8)(layers.Dense(8, activation="relu")(x)))
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    return keras.Model(start, x), nn.TransformerEncoder(block, 2)


@structure
def unet(keras, layers, torch, nn):
    start = keras.Input((8, 8, 4))
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(start)
    low = layers.Conv2D(4, 3, padding="same", activation="relu")(layers.MaxPooling2D()(skip))
    joined = layers.concatenate([layers.Conv2DTranspose(4, 2, 2)(low), skip])

    def forward(net, x):
        y = net.down(x).relu()
        return net.out(torch.cat([net.up(net.low(nn.functional.max_pool2d(y, 2)).relu()), y], 1))

    parts = {"low": nn.Conv2d(4, 4, 3, 1, 1), "up": nn.ConvTranspose2d(4, 4, 2, 2), "down": nn.Conv2d(4, 4, 3, 1, 1)}
    return keras.Model(start, layers.Conv2D(2, 1)(joined)), module_of(torch, forward, out=nn.Conv2d(8, 2, 1), **parts)


@structure
def siamese(keras, layers, torch, nn):
    tower = keras.Sequential([keras.Input((4,)), layers.Dense(4, activation="tanh"), layers.Dense(4)])
    ends = [keras.Input((4,)), keras.Input((4,))]
    model = keras.Model(ends, layers.Dense(4)(layers.subtract([tower(end) for end in ends])))
    parts = {"out": nn.Linear(4, 4), "tower": nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))}
    return model, module_of(torch, lambda net, a, b: net.out(net.tower(a) - net.tower(b)), **parts)


@structure
def two_towers(keras, layers, torch, nn):
    ends = [keras.Input((4,)), keras.Input((4,))]
    model = keras.Model(ends, layers.Dense(2)(layers.multiply([layers.Dense(3)(end) for end in ends])))
    parts = {"y": nn.Linear(4, 3), "x": nn.Linear(4, 3), "out": nn.Linear(3, 2)}
    return model, module_of(torch, lambda net, a, b: net.out(net.y(b) * net.x(a)), **parts)


@structure
def two_heads(keras, layers, torch, nn):
    start = keras.Input((4,))
    mean, spread = layers.Dense(3)(start), layers.Dense(3)(start)
    parts = {"first": nn.Linear(4, 3), "second": nn.Linear(4, 3)}
    module = module_of(torch, lambda net, x: torch.cat([net.second(x), net.first(x)], 1), **parts)
    return keras.Model(start, layers.concatenate([mean, spread])), module


@structure
def frozen_base(keras, layers, torch, nn):
    start = keras.Input((6, 6, 3))
    normed = layers.BatchNormalization(epsilon=1e-5)(layers.Conv2D(3, 3)(start))
    base = keras.Model(start, layers.Conv2D(3, 3)(normed))
    base.layers[1].trainable = False
    model = keras.Sequential([keras.Input((6, 6, 3)), base, layers.Flatten(), layers.Dense(2)])
    return model, nn.Sequential(
        nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 3), nn.Flatten(), nn.Linear(12, 2)
    )


@structure
def columns_as_a_sequence(keras, layers, torch, nn):
    stack = [layers.Conv2D(2, 3), layers.Permute((2, 1, 3)), layers.Reshape((5, 8)), layers.GRU(3)]

    def forward(net, x):
        return net.gru(net.conv(x).flatten(1, 2).permute(2, 0, 1))[1][0]

    module = module_of(torch, forward, gru=nn.GRU(8, 3), conv=nn.Conv2d(3, 2, 3))
    return keras.Sequential([keras.Input((6, 7, 3)), *stack]), module


@structure
def flattened_with_channels_last(keras, layers, torch, nn):
    model = keras.Sequential([keras.Input((5, 5, 3)), layers.Conv2D(3, 3), layers.Flatten(), layers.Dense(2)])
    parts = {"conv": nn.Conv2d(3, 3, 3), "out": nn.Linear(27, 2)}
    return model, module_of(torch, lambda net, x: net.out(net.conv(x).permute(0, 2, 3, 1).reshape(-1, 27)), **parts)


@structure
def image_and_numbers(keras, layers, torch, nn):
    ends = [keras.Input((5, 4, 3)), keras.Input((3,))]
    joined = layers.concatenate([ends[1], layers.Flatten()(layers.Conv2D(2, 3)(ends[0]))])
    parts = {"conv": nn.Conv2d(3, 2, 3), "out": nn.Linear(15, 2)}
    module = module_of(torch, lambda net, x, more: net.out(torch.cat([more, net.conv(x).flatten(1)], 1)), **parts)
    return keras.Model(ends, layers.Dense(2)(joined)), module


@structure
def squeeze_and_excite(keras, layers, torch, nn):
    start = keras.Input((5, 5, 3))
    x = layers.Conv2D(4, 3)(start)
    gate = layers.Dense(4, activation="sigmoid")(layers.Dense(4)(layers.GlobalAveragePooling2D()(x)))

    def forward(net, images):
        y = net.conv(images)
        return y * net.a(net.b(y.mean((2, 3)))).sigmoid()[:, :, None, None]

    module = module_of(torch, forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4), conv=nn.Conv2d(3, 4, 3))
    return keras.Model(start, layers.multiply([x, layers.Reshape((1, 1, 4))(gate)])), module


@structure
def encoder_and_decoder(keras, layers, torch, nn):
    ends = [keras.Input((5, 4)), keras.Input((3, 4))]
    _, *state = layers.LSTM(4, return_state=True)(ends[0])
    model = keras.Model(ends, layers.LSTM(4, return_sequences=True)(ends[1], initial_state=state))
    parts = {name: nn.LSTM(4, 4, batch_first=True) for name in ("decoder", "encoder")}
    return model, module_of(torch, lambda net, a, b: net.decoder(b, net.encoder(a)[1])[0], **parts)


@structure
def cell_in_a_loop(keras, layers, torch, nn):
    def forward(net, x):
        state = None
        for step in x.unbind(1):
            state = net.cell(step, state)
        return net.out(state)

    model = keras.Sequential([keras.Input((5, 4)), layers.GRU(3), layers.Dense(2)])
    return model, module_of(torch, forward, out=nn.Linear(3, 2), cell=nn.GRUCell(4, 3))


@structure
def directions_apart(keras, layers, torch, nn):
    def forward(net, x):
        return net.out(torch.cat([net.b(x)[0], net.a(x.flip(1))[0].flip(1)], -1))

    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))
    parts = {name: nn.GRU(4, 3, batch_first=True) for name in "ab"}
    module = module_of(torch, forward, out=nn.Linear(6, 2), **parts)
    return keras.Sequential([keras.Input((5, 4)), both, layers.Dense(2)]), module


@structure
def own_class_of_layer(keras, layers, torch, nn):
    class Block(layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.fc2, self.fc1 = layers.Dense(4), layers.Dense(4, activation="tanh")

        def call(self, x):
            return x + self.fc2(self.fc1(x))

    def block():
        return module_of(torch, lambda net, x: x + net.fc2(net.fc1(x).tanh()), fc1=nn.Linear(4, 4), fc2=nn.Linear(4, 4))

    return keras.Sequential([keras.Input((4,)), Block(), Block(), layers.Dense(2)]), nn.Sequential(
        block(), block(), nn.Linear(4, 2)
    )


@structure
def own_class_of_model(keras, layers, torch, nn):
    class Net(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.top, self.hidden = layers.Dense(4), layers.Dense(4, activation="tanh")
            self.inputs = [keras.Input((4,))]

        def call(self, x):
            return self.top(self.hidden(x))

    model = Net()
    model(np.zeros((1, 4), np.float32))
    return model, module_of(
        torch, lambda net, x: net.top(net.hidden(x).tanh()), hidden=nn.Linear(4, 4), top=nn.Linear(4, 4)
    )


@pytest.mark.parametrize(
    "kind",
    [
        "model.keras",
        "checkpoint",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("model.h5", "model.weights.h5", "saved_model")),
    ],
)
@pytest.mark.parametrize("name", STRUCTURES)
def test_a_structure_is_right_or_refused(tf, torch, tmp_path, name, kind):
    model, module = STRUCTURES[name](tf.keras, tf.keras.layers, torch, torch.nn)
    random = np.random.default_rng(3)
    inputs = [random.standard_normal((2, *end.shape[1:]), np.float32) for end in model.inputs]
    example = tuple(channels_first(torch, one) if one.ndim == 4 else torch.from_numpy(one) for one in inputs)
    expected = randomise(model)(inputs if inputs[1:] else inputs[0])
    source = save_as(tf, model, tmp_path / kind)
    if kind in REFUSED.get(name, []):
        with pytest.raises(tk.MismatchError, match="could be any of several like layers; candidates"):
            tk.port(source, module, example)
        return
    assert not port_and_mend(torch, source, module, example).differences
    assert error_of(torch, module, example, np.moveaxis(expected, -1, 1) if expected.ndim == 4 else expected) < 1e-4

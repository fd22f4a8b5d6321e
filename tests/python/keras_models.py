"""Small Keras models for the tests of the tools, in either Keras."""

import numpy as np

INPUTS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def dense_stack(keras, names, values=None):
    """Square layers with these names, which only a name or a place tells apart. None stands for a dropout layer."""
    layers = [keras.layers.Dense(4, use_bias=False, name=name) if name else keras.layers.Dropout(0.1) for name in names]
    inputs = outputs = keras.Input((4,))
    for layer in layers:
        outputs = layer(outputs)
    model = keras.Model(inputs, outputs)
    if values is not None:
        model.set_weights([np.full((4, 4), value, np.float32) for value in values])
    return model


def trained_model(keras, steps=1):
    """A nested model with batch normalisation, dropout, Adam and a metric."""
    hidden = [keras.layers.Dense(32, name="hidden"), keras.layers.BatchNormalization(name="norm")]
    inner = keras.Sequential([keras.Input((4,)), *hidden], name="inner")
    inputs = keras.Input((4,), name="x")
    outputs = keras.layers.Dense(2, name="head")(keras.layers.Dropout(0.1, name="drop")(inner(inputs)))
    model = keras.Model(inputs, outputs, name="net")
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"], run_eagerly=True)
    train(model, steps)
    return model


def train(model, steps=1):
    for _ in range(steps):
        model.train_on_batch(INPUTS, np.ones((3, 2)))

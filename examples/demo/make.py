"""Writes the files beside it, which scripts/demo shows. It needs TensorFlow, Keras, PyTorch and tensorkeep."""

import os
import runpy
from pathlib import Path

import numpy as np  # isort: skip  (before TensorFlow, or PyTorch may not find its C++ runtime)
import keras
import tensorflow as tf
import torch

os.chdir(Path(__file__).parent)
keras.utils.set_random_seed(1)
images = np.random.default_rng(1).random((64, 8, 8, 3), np.float32)


def classifier():
    layers = [
        keras.Input((8, 8, 3)),
        keras.layers.Conv2D(8, 3, name="features"),
        keras.layers.BatchNormalization(name="scale"),
        keras.layers.ReLU(),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(10, name="scores"),
    ]
    return keras.Sequential(layers, name="classifier")


model = classifier()
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(images, np.arange(64) % 10, epochs=3, verbose=0)
# Without its optimizer, so that the listings are short.
exported = classifier()
exported.set_weights(model.get_weights())
exported.save("classifier.keras")
tf.train.Checkpoint(model=exported).write("classifier.ckpt")

module = runpy.run_path("../port_keras.py")["port"]("classifier.keras", "classifier.rules")
outputs = module(torch.from_numpy(images).permute(0, 3, 1, 2)).detach().numpy()
np.testing.assert_allclose(outputs, model(images), atol=1e-5)
torch.save(module.state_dict(), "classifier.pt")

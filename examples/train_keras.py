"""Trains a small Keras 3 model on any backend. Kill it at any moment and start it again: it ends with the same weights.

python examples/train_keras.py FOLDER [EPOCH_TO_DIE_AT]
"""

import signal
import sys

import keras
import numpy as np

import tensorkeep as tk

EPOCHS = 6


def train(folder: str, epoch_to_die_at: int = -1) -> None:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    hidden = [layers.Dense(32), layers.BatchNormalization(), layers.Activation("tanh"), layers.Dropout(0.05, seed=1)]
    model = keras.Sequential([keras.Input((2,)), *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.03), "mse")
    epoch = tk.train.Variable(0)

    # The model leads to its optimizer, which the restore builds, and to the seeds of its dropout.
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(model=model, epoch=epoch), folder, max_to_keep=2)
    manager.restore_or_initialize(strict=True)
    print(f"starting at epoch {int(epoch)}", flush=True)

    def end_epoch(number: int, logs: dict[str, float]) -> None:
        if number + 1 == epoch_to_die_at:
            signal.raise_signal(signal.SIGKILL)
        manager.save(epoch.assign(number + 1), metadata=logs)

    # Keras shuffles with a generator that it does not expose, so the order of the data is fixed here.
    inputs = np.random.default_rng(0).uniform(-1, 1, (256, 2)).astype(np.float32)
    saving = keras.callbacks.LambdaCallback(on_epoch_end=end_epoch)
    model.fit(inputs, inputs.prod(1), 64, EPOCHS, 0, [saving], shuffle=False, initial_epoch=int(epoch))


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))

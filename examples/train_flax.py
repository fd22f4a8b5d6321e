"""Trains a small Flax NNX model with optax. Kill it at any moment and start it again: it ends with the same weights.

python examples/train_flax.py FOLDER [STEP_TO_DIE_AT]
"""

import signal
import sys

import jax
import optax
from flax import nnx

import tensorkeep as tk

STEPS = 60


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(2, 32, rngs=rngs)
        self.norm = nnx.BatchNorm(32, rngs=rngs)
        self.dropout = nnx.Dropout(0.05, rngs=rngs)
        self.out = nnx.Linear(32, 1, rngs=rngs)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.out(self.dropout(nnx.tanh(self.norm(self.hidden(inputs)))))


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer, key: jax.Array) -> jax.Array:
    key, batch_key = jax.random.split(key)
    inputs = jax.random.uniform(batch_key, (64, 2), minval=-1)
    gradients = nnx.grad(lambda model: ((model(inputs) - inputs.prod(1, keepdims=True)) ** 2).mean())(model)
    optimizer.update(model, gradients)
    return key


def train(folder: str, step_to_die_at: int = -1) -> None:
    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(optax.cosine_decay_schedule(0.03, STEPS)), wrt=nnx.Param)
    # The model and the optimizer change in place. Values that are replaced at each step go in a Tree.
    progress = tk.train.Tree({"step": 0, "key": jax.random.key(1)})

    checkpoint = tk.train.Checkpoint(model=model, optimizer=optimizer, progress=progress)
    manager = tk.train.CheckpointManager(checkpoint, folder, max_to_keep=2, asynchronous=True)
    manager.restore_or_initialize(strict=True)
    print(f"starting at step {progress.value['step']}", flush=True)

    for step in range(progress.value["step"] + 1, STEPS + 1):
        progress.value = {"step": step, "key": train_step(model, optimizer, progress.value["key"])}
        if step % 10 == 0:
            manager.save(step)
        if step == step_to_die_at:
            signal.raise_signal(signal.SIGKILL)
    manager.wait()


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))

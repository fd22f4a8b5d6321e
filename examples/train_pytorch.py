"""Trains a small PyTorch model with Adam. Kill it at any moment and start it again: it ends with the very same weights.

python examples/train_pytorch.py FOLDER [STEP_TO_DIE_AT]
"""

import signal
import sys

import torch
from torch import nn

import tensorkeep as tk

STEPS = 200


def train(folder: str, step_to_die_at: int = -1) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.05), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    step = tk.train.Variable(0)

    # The generator decides the batches and the dropout, so it is part of the state.
    checkpoint = tk.train.Checkpoint(
        model=model, optimizer=optimizer, schedule=schedule, step=step, generator=torch.default_generator
    )
    manager = tk.train.CheckpointManager(checkpoint, folder, max_to_keep=2, asynchronous=True)
    manager.restore_or_initialize()
    print(f"starting at step {int(step)}", flush=True)

    loss = torch.zeros(())
    while int(step) < STEPS:
        inputs = 2 * torch.rand(64, 2) - 1
        loss = nn.functional.mse_loss(model(inputs), inputs.prod(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if int(step.assign_add(1)) % 20 == 0:
            manager.save(step)
        if int(step) == step_to_die_at:
            signal.raise_signal(signal.SIGKILL)
    manager.wait()
    print(f"loss {loss.item():g}")


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))

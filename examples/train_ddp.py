"""Trains a model with batch norm under DDP. Kill it and start it again: it ends with the very same weights.

torchrun --nproc-per-node 2 examples/train_ddp.py FOLDER [STEP_TO_DIE_AT]

A SIGTERM to any one rank makes all of them save at the same step and stop.
"""

import signal
import sys

import torch
import torch.distributed as dist
from torch import nn

import tensorkeep as tk

STEPS = 60


def train(folder: str, step_to_die_at: int = -1) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.05), nn.Linear(32, 1))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    step = tk.train.Variable(0)

    # Each rank draws batches and dropout of its own, so each keeps its own generator.
    generator = tk.train.PerRank(torch.default_generator)
    checkpoint = tk.train.Checkpoint(model=model, optimizer=optimizer, step=step, generator=generator)
    manager = tk.train.CheckpointManager(checkpoint, folder, max_to_keep=2, group=dist.group.WORLD)
    manager.restore_or_initialize(strict=True)
    manager.stop_on(signal.SIGTERM)
    print(f"starting at step {int(step)}", flush=True)

    while int(step) < STEPS and not manager.should_stop():
        inputs = 2 * torch.rand(64, 2) - 1
        loss = nn.functional.mse_loss(model(inputs), inputs.prod(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if int(step.assign_add(1)) % 20 == 0:
            manager.save(step)
        if int(step) == step_to_die_at:
            signal.raise_signal(signal.SIGKILL)
    if int(step) % 20 != 0:
        manager.save(step)
    dist.destroy_process_group()


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))

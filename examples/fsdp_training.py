"""Trains a small FSDP2 model with background checkpoints, and resumes on any number of processes.

torchrun --nproc-per-node 2 examples/fsdp_training.py FOLDER LAST_STEP [STEP_TO_DIE_AT]

On the same number of processes it ends with the very same weights as a run that was never killed.
"""

import signal
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorkeep as tk


def train(folder: str, last_step: int, step_to_die_at: int = -1) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(10, 31), torch.nn.Tanh(), torch.nn.Linear(31, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    step = tk.train.Variable(0)

    checkpoint = tk.train.Checkpoint(model=model, optimizer=optimizer, step=step)
    manager = tk.train.CheckpointManager(checkpoint, folder, max_to_keep=2, asynchronous=True, group=dist.group.WORLD)
    manager.restore_or_initialize(strict=True)
    print(f"starting at step {int(step)}", flush=True)

    while int(step) < last_step:
        # The batch follows from the step, so it is the same on any number of processes.
        batch = torch.randn(48, 10, generator=torch.Generator().manual_seed(int(step)))
        inputs = batch.chunk(dist.get_world_size())[dist.get_rank()]
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        manager.save(step.assign_add(1))
        if int(step) == step_to_die_at:
            signal.raise_signal(signal.SIGKILL)
    manager.wait()
    dist.destroy_process_group()


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))

"""Trains a small FSDP2 model with background checkpoints, and resumes on any number of processes.

torchrun --nproc-per-node 2 fsdp_training.py run 10
torchrun --nproc-per-node 3 fsdp_training.py run 20
"""

import sys

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorkeep as tk

folder, last_step = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(10, 31), torch.nn.Tanh(), torch.nn.Linear(31, 1))
fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

# This makes Adam create its state. The tensors share memory with the live ones, so they are restored in place.
weights, optimizer_state = get_state_dict(model, optimizer)
step = tk.train.Variable(0)
checkpoint = tk.train.Checkpoint(model=weights, adam=optimizer_state["state"], step=step)
manager = tk.train.CheckpointManager(checkpoint, folder, max_to_keep=2, asynchronous=True, group=dist.group.WORLD)
manager.restore_or_initialize()

for number in range(int(step.numpy()) + 1, last_step + 1):
    batch = torch.randn(48, 10, generator=torch.Generator().manual_seed(number))
    inputs = batch.chunk(dist.get_world_size())[dist.get_rank()]
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step.assign(number)
    manager.save()
    if dist.get_rank() == 0:
        print(f"step {number}: loss {loss.item():.3f}")

manager.wait()
dist.destroy_process_group()

"""What each process does in test_rank_states.py: `rank_states.py SCENARIO FOLDER`. A wrong result fails it."""

import dataclasses
import random
import signal
import sys
import warnings

import numpy as np
import torch
import torch.distributed as dist

import tensorkeep as tk
from rank_scripts import fork_gloo_ranks
from tensorkeep.train import Checkpoint, CheckpointManager, PerRank, Variable


@dataclasses.dataclass
class Position:
    at: int
    order: np.ndarray


def told(action):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        action()
    return [str(one.message) for one in seen if one.category is tk.CheckpointWarning]


def run_of(seed):
    # The ranks' states differ in size and in structure.
    position, seen = Position(seed, np.full(3, seed)), list(range(seed % 10))
    own = {"generators": (torch.Generator().manual_seed(seed), random.Random(seed)), "position": position, "seen": seen}
    return Checkpoint(own=PerRank(own), step=Variable(seed // 10))


def state_of(run):
    own = run.own.value
    return (
        own["generators"][0].get_state().tolist(),
        own["generators"][1].getstate(),
        repr(own["position"]),
        own["seen"],
    )


def per_rank_state_comes_back(group, folder):
    saved = run_of(10 + group.rank())
    manager = CheckpointManager(saved, f"{folder}/run", 1, group=group, asynchronous=True)
    assert told(lambda: (manager.save(), manager.wait())) == []
    for restore in (
        lambda run: CheckpointManager(run, f"{folder}/run", 1, group=group).restore_or_initialize(strict=True),
        lambda run: run.restore(f"{folder}/run").assert_consumed(),
    ):
        fresh = run_of(27)
        position = fresh.own.value["position"]
        assert told(lambda: restore(fresh)) == []  # noqa: B023
        assert state_of(fresh) == state_of(saved)
        assert position.at == 10 + group.rank()


def small_values_come_from_rank_zero_with_one_warning(group, folder):
    model = torch.nn.Sequential(*(torch.nn.BatchNorm1d(8) for _ in range(4)))
    model(torch.full((2, 8), float(group.rank() + 1)))
    run = Checkpoint(model=model, same=np.ones(2), generator=np.random.default_rng(0), count=Variable(0))
    manager = CheckpointManager(run, f"{folder}/replicas", 1, group=group)
    assert told(manager.save) == []
    run.count.assign(group.rank() + 5)
    run.generator.random(group.rank())
    (warning,) = told(manager.save)
    assert "2 values ('count/.ATTRIBUTES/VARIABLE_VALUE', 'generator/.ATTRIBUTES/STATE_DICT_JSON')" in warning
    assert told(manager.save) == []
    manager.restore_or_initialize()
    assert int(run.count) == 5
    assert torch.equal(model[0].running_mean, torch.full((8,), 0.1))


def one_signal_stops_all_ranks_at_one_step(group, folder):
    step = Variable(0)
    manager = CheckpointManager(Checkpoint(step=step), f"{folder}/stopped", 1, group=group, asynchronous=True)
    manager.stop_on(signal.SIGTERM)
    while not manager.should_stop():
        manager.save(step.assign_add(1))
        if int(step) == 4 and group.rank() == 2:
            signal.raise_signal(signal.SIGTERM)
    manager.wait()
    assert (int(step), manager.should_stop()) == (4, True)
    assert manager.latest_checkpoint.endswith("ckpt-4")


def states(folder):
    def three(group):
        per_rank_state_comes_back(group, folder)
        small_values_come_from_rank_zero_with_one_warning(group, folder)
        one_signal_stops_all_ranks_at_one_step(group, folder)
        dist.barrier()

    def two(group):
        run = run_of(20 + group.rank())
        manager = CheckpointManager(run, f"{folder}/run", 1, group=group)
        (warning,) = told(lambda: manager.restore_or_initialize(strict=True))
        assert "from 3 ranks and this run has 2" in warning
        assert (int(run.step), state_of(run)) == (1, state_of(run_of(20 + group.rank())))
        dist.barrier()

    assert fork_gloo_ranks(3, f"{folder}/rendezvous-3", three) == ["fine"] * 3
    assert fork_gloo_ranks(2, f"{folder}/rendezvous-2", two) == ["fine"] * 2


def uneven_rows(folder):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    def weights(rows):
        return torch.arange(2.0 * rows).reshape(rows, 2)

    def model_on(mesh, scale):
        # The second has fewer rows than there are ranks.
        model = torch.nn.ModuleList(torch.nn.Linear(2, rows, bias=False) for rows in (50_257, 5))
        for layer in model:
            layer.weight.data = weights(layer.out_features) * scale
            parallelize_module(layer, mesh["tp"], ColwiseParallel())
            fully_shard(layer, mesh=mesh["dp"])
        return model

    def body(group):
        meshes = [init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")) for shape in ((4, 2), (2, 4))]
        path = Checkpoint(model=model_on(meshes[0], 1)).write(f"{folder}/model", group=group, durable=False)
        for mesh in meshes:
            fresh = model_on(mesh, 0)
            Checkpoint(model=fresh).read(path).assert_consumed()
            for found, expected in zip(fresh.parameters(), model_on(mesh, 1).parameters(), strict=True):
                assert torch.equal(found.to_local(), expected.to_local())
        dist.barrier()

    assert fork_gloo_ranks(8, f"{folder}/rendezvous", body) == ["fine"] * 8


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

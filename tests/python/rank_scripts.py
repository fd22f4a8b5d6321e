"""What each process does in test_distributed.py: `rank_scripts.py SCENARIO ARGUMENT...`. A wrong result fails it."""

import contextlib
import itertools
import json
import os
import resource
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import ml_dtypes
import numpy as np

import tensorkeep as tk
from tensorkeep import _groups
from tensorkeep._arrays._distributed import as_collective


def model(seed):
    """No size divides evenly, and "few" has fewer rows than there may be ranks."""
    random = np.random.default_rng(int(seed))
    return {
        "table": random.standard_normal((1201, 1009), np.float32),
        "cube": random.integers(-9, 9, (5, 7, 6)),
        "few": random.standard_normal((2, 3)).astype(ml_dtypes.bfloat16),
        "step": np.array(seed, np.int64),
        "vocabulary": np.array([b"a", b"", str(seed).encode()], object),
    }


def share(whole, rank, size, axis):
    """A copy of this rank's part of `whole`, or of all of it if that has no second axis."""
    if whole.ndim < 2:
        return whole.copy()
    start, stop = (whole.shape[axis] * count // size for count in (rank, rank + 1))
    offset = [start if other == axis % whole.ndim else 0 for other in range(whole.ndim)]
    return tk.Sharded(whole.take(range(start, stop), axis), shape=whole.shape, offset=offset)


def shares(seed, rank, size, axis=0):
    return {name: share(whole, rank, size, int(axis)) for name, whole in model(seed).items()}


def assert_same(found, expected):
    for name, value in expected.items():
        np.testing.assert_array_equal(getattr(found[name], "local", found[name]), getattr(value, "local", value), name)


def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def failure_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except tk.Error as error:
        return error
    raise AssertionError("it did not fail")


def load_then_save(source, source_seed, target, target_seed, axis):
    group = world()
    parts = shares(target_seed, group.rank, group.size, axis)
    tk.save(target, parts, group=group)
    tk.load_into(source, parts)
    assert_same(parts, shares(source_seed, group.rank, group.size, axis))


def refusals(path):
    group = world()
    rows = np.ones((2, 3), np.float32)
    for last_rank, kind, text in [
        (tk.Sharded(rows[:1], shape=(6, 3), offset=(4, 0)), tk.InvalidArgumentError, "no rank holds [5:6, 0:3]"),
        (tk.Sharded(rows, shape=(6, 3), offset=(3, 0)), tk.InvalidArgumentError, "overlaps"),
        (tk.Sharded(rows.astype("f8"), shape=(6, 3), offset=(4, 0)), tk.InvalidArgumentError, "float64"),
        (tk.Sharded(rows, shape=(7, 3), offset=(4, 0)), tk.InvalidArgumentError, "[7, 3]"),
        (tk.Sharded(rows, shape=(6, 3), offset=(4,)), tk.InvalidArgumentError, "'w'"),
        (np.array(["2024-01-01"], "datetime64[D]"), tk.UnsupportedError, "'w'"),
    ]:
        value = last_rank if group.rank == 2 else tk.Sharded(rows, shape=(6, 3), offset=(2 * group.rank, 0))
        error = failure_of(tk.save, f"{path}/run/model", {"w": value}, group=group)
        assert isinstance(error, kind), repr(error)
        assert text in str(error), error
        assert not os.listdir(path)
    error = failure_of(tk.save, f"{path}/{group.rank}/model", shares(1, group.rank, group.size), group=group)
    assert "one folder that they share" in str(error), error


def independent_saves(folder):
    """Two saves are under way at once, and begin in different orders, while the caller has a message of its own."""
    group = world()
    own_message = group.irecv(source=1) if group.rank == 0 else None
    collectives = [as_collective(group) for _ in range(2)]
    threads = [
        threading.Thread(
            target=tk.save,
            args=(f"{folder}/{seed}", shares(seed, group.rank, group.size)),
            kwargs={"group": collective},
        )
        for seed, collective in enumerate(collectives)
    ]
    for thread in threads[:: 1 if group.rank == 0 else -1]:
        thread.start()
        time.sleep(0.1)
    for thread in threads:
        thread.join()
    if group.rank == 1:
        group.send("mine", dest=0)
    assert own_message is None or own_message.wait() == "mine"

    half = group.Split(group.rank % 2)
    tk.save(f"{folder}/{2 + group.rank % 2}", shares(2 + group.rank % 2, half.rank, half.size), group=half)
    half.Free()


def rank_stays_away(path):
    group = world()
    tk.save(path, shares(1, group.rank, group.size), group=group)
    os.environ["TENSORKEEP_GROUP_TIMEOUT"] = "1"
    if group.rank != 2:
        error = failure_of(tk.save, path, shares(2, group.rank, group.size), group=group)
        assert isinstance(error, tk.IoError)
        assert "TENSORKEEP_GROUP_TIMEOUT" in str(error), error
        assert group.rank != 0 or "rank 2" in str(error), error
    group.Barrier()


# A save is three rounds of a gather and a broadcast. Rank 0 commits between the last two calls.
PHASES = [f"before call {call}" for call in range(6)] + ["while writing", "after the last call"]


def die_at(phase):
    """Has the system kill this process at that point of its next save."""
    if phase == "while writing":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return
    calls = itertools.count()

    def deadly(method):
        def call(channel, message):
            number = next(calls)
            if phase == f"before call {number}":
                signal.raise_signal(signal.SIGKILL)
            result = method(channel, message)
            if phase == "after the last call" and number == 5:
                signal.raise_signal(signal.SIGKILL)
            return result

        return call

    _groups.Channel.gather = deadly(_groups.Channel.gather)
    _groups.Channel.broadcast = deadly(_groups.Channel.broadcast)


def mpi_rank_dies(path, phase):
    group = world()
    if group.rank == 1:
        die_at(phase)
    tk.save(path, shares(2, group.rank, group.size), group=group)
    print("saved", flush=True)


def fork_gloo_ranks(size, rendezvous, body):
    """Runs `body(group)` on new processes, which nothing stops when one dies. Returns how each of them ended."""
    import torch.distributed

    def run(rank):
        signal.alarm(120)
        torch.distributed.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=size)
        try:
            body(torch.distributed.group.WORLD)
        except tk.IoError:
            return 3
        return 0

    children = []
    for rank in range(size):
        if child := os.fork():
            children.append(child)
            continue
        try:
            os._exit(run(rank))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    endings = {0: "fine", 3: "IoError", -signal.SIGKILL: "killed", -signal.SIGXFSZ: "killed"}
    return [endings.get(code, code) for code in (os.waitstatus_to_exitcode(os.waitpid(c, 0)[1]) for c in children)]


def gloo_ranks_die(folder):
    def save_and_die(path, victim, phase):
        def body(group):
            tk.save(path, shares(1, group.rank(), 3), group=group, durable=False)
            if group.rank() == victim:
                die_at(phase)
            tk.save(path, shares(2, group.rank(), 3), group=group, durable=False)

        return body

    results = []
    for number, (victim, phase) in enumerate(itertools.product((0, 2), PHASES)):
        path = f"{folder}/{number}/model"
        endings = fork_gloo_ranks(3, f"{folder}/rendezvous-{number}", save_and_die(path, victim, phase))
        results.append({"path": path, "victim": victim, "phase": phase, "endings": endings})
    print(json.dumps(results))


def gloo_rank_stays_away(folder):
    def body(group):
        tk.save(f"{folder}/model", shares(1, group.rank(), 3), group=group)
        os.environ["TENSORKEEP_GROUP_TIMEOUT"] = "1"
        finished = [Path(folder, f"finished-{rank}") for rank in range(2)]
        while group.rank() == 2 and not all(map(Path.exists, finished)):
            time.sleep(0.05)
        if group.rank() != 2:
            try:
                tk.save(f"{folder}/model", shares(2, group.rank(), 3), group=group)
            finally:
                finished[group.rank()].touch()

    assert fork_gloo_ranks(3, f"{folder}/rendezvous", body) == ["IoError", "IoError", "fine"]


def dtensors(folder):
    import torch
    from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    whole = torch.arange(8 * 5, dtype=torch.bfloat16).reshape(8, 5)
    layouts = [
        (Shard(0), Shard(1)),
        (Shard(1), Shard(1)),
        (Replicate(), Shard(0)),
        (_StridedShard(0, split_factor=2), Shard(0)),
        (Replicate(), Replicate()),
    ]

    def body(group):
        mesh = init_device_mesh("cpu", (2, 2))
        for saved_as, loaded_as in itertools.pairwise([*layouts, layouts[0]]):
            tk.save(f"{folder}/model", {"w": distribute_tensor(whole, mesh, saved_as)}, group=group)
            assert (tk.load(f"{folder}/model")["w"].astype("f4") == whole.float().numpy()).all(), saved_as
            parameter = torch.nn.Parameter(distribute_tensor(torch.zeros_like(whole), mesh, loaded_as))
            tk.load_into(f"{folder}/model", {"w": parameter})
            assert torch.equal(parameter.full_tensor(), whole), loaded_as

        for placements in [(Partial(), Replicate()), (_StridedShard(0, split_factor=2), Replicate())]:
            value = DTensor.from_local(whole[:4], mesh, placements, shape=whole.shape, stride=whole.stride())
            assert "redistribute" in str(failure_of(tk.load_into, f"{folder}/model", {"w": value}))
            assert "redistribute" in str(failure_of(tk.save, f"{folder}/model", {"w": value}, group=group))

        stage = distribute_tensor(whole, DeviceMesh("cpu", [1, 3]), [Shard(0)])
        tk.save(f"{folder}/stage", {"w": stage}, group=group)
        own_row = mesh.get_group(1)
        tk.save(f"{folder}/row-{group.rank() // 2}", shares(group.rank() // 2, own_row.rank(), 2), group=own_row)
        torch.distributed.barrier()

    assert fork_gloo_ranks(4, f"{folder}/rendezvous", body) == ["fine"] * 4


def managed(folder, resumes_from, saves, axis, asynchronous):
    """Checks the step that all ranks resume from, then saves that many further steps."""
    group = world()
    state = shares(0, group.rank, group.size, axis)
    manager = tk.train.CheckpointManager(
        tk.train.Checkpoint(state=state), folder, max_to_keep=2, group=group, asynchronous=asynchronous == "True"
    )
    restored = manager.restore_or_initialize()
    assert len(set(group.allgather(restored))) == 1
    assert_same(state, shares(resumes_from, group.rank, group.size, axis))
    for step in range(int(resumes_from) + 1, int(resumes_from) + 1 + int(saves)):
        for name, value in shares(step, group.rank, group.size, axis).items():
            getattr(state[name], "local", state[name])[...] = getattr(value, "local", value)
        assert len(set(group.allgather(manager.save()))) == 1
    state["table"].local[...] = 0
    # A background save is left for the exit to finish.


def managed_failure(folder):
    group = world()
    state = shares(1, group.rank, group.size)
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(state=state), folder, 2, group=group, asynchronous=True)
    first = manager.save()
    manager.wait()
    with contextlib.ExitStack() as undo:
        if group.rank == 1:
            undo.callback(resource.setrlimit, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        manager.save()
        assert "File too large" in str(failure_of(manager.wait))
    assert manager.latest_checkpoint == first
    last = manager.save()
    manager.wait()
    assert manager.checkpoints == [first, last]


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except Exception:
        # A clean exit would wait in MPI_Finalize for ranks that are waiting for this one.
        traceback.print_exc()
        os._exit(1)

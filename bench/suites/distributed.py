"""Saves and loads by several processes, planning for thousands of them, and loads from S3."""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import probes
import workloads
from libraries import TorchDistributed
from model import OURS, PROBE, PROGRAMS, ROOT, Contender, Reported, Row, Setting, Trial, empty_folder, touch_free_memory

sys.path.append(str(ROOT / "tests" / "python"))
from s3_server import BUCKET, S3Server

REQUEST_BYTES = 16 << 20
REQUESTS_AT_ONCE = 8


def lasting(trial: Trial, resources: contextlib.ExitStack) -> Trial:
    """Keeps `resources` until the harness drops the trial."""
    weakref.finalize(trial, resources.close)
    return trial


def serve_rank(library: str, rank: int, size: int, axis: int, rendezvous: str, setting: Setting, pipe: Connection):
    """Holds part of bert as DTensors, and times each "save" or "load" that it is sent until all ranks are done."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, init_device_mesh, zeros

    import tensorkeep as tk

    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=size)
    mesh = init_device_mesh("cpu", (size,))
    state = {
        name: zeros(shape, device_mesh=mesh, placements=[Shard(axis % len(shape))])
        for name, shape in workloads.bert_shapes(setting.scale).items()
    }
    for tensor in state.values():
        tensor.to_local().uniform_(generator=torch.default_generator)
    actions = {
        (OURS, "save"): lambda: tk.save(setting.folder / "model", state, group=dist.group.WORLD),
        (OURS, "load"): lambda: tk.load_into(setting.folder / "model", state),
        (TorchDistributed.name, "save"): lambda: dcp.save(state, checkpoint_id=setting.folder),
        (TorchDistributed.name, "load"): lambda: dcp.load(state, checkpoint_id=setting.folder),
    }
    while action := pipe.recv():
        dist.barrier()
        start = time.perf_counter()
        actions[library, action]()
        dist.barrier()
        pipe.send(time.perf_counter() - start)
    dist.destroy_process_group()


@contextlib.contextmanager
def ranks(library: str, size: int, axis: int, setting: Setting) -> Iterator[Callable[[str], Reported]]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        pipes = []
        for rank in range(size):
            pipe, other_end = context.Pipe()
            arguments = (library, rank, size, axis, f"{scratch}/rendezvous", setting, other_end)
            process = context.Process(target=serve_rank, args=arguments, daemon=True)
            process.start()
            other_end.close()
            running.callback(process.join)
            pipes.append(pipe)

        def tell(action: str | None) -> None:
            for pipe in pipes:
                pipe.send(action)

        def perform(action: str) -> Reported:
            tell(action)
            return Reported(max(pipe.recv() for pipe in pipes))

        running.callback(tell, None)
        yield perform


def group_save(library: str, setting: Setting) -> Trial:
    resources = contextlib.ExitStack()
    perform = resources.enter_context(ranks(library, 2, 0, setting))
    # The harness cannot see the page cache that other processes are about to need.
    before = partial(touch_free_memory, workloads.size_of("bert", setting.scale) * 5 // 4)
    return lasting(Trial(partial(perform, "save"), before, partial(empty_folder, setting.folder)), resources)


def resharded_load(savers: int, axis: int, library: str, setting: Setting) -> Trial:
    with ranks(library, savers, 0, setting) as perform:
        perform("save")
    resources = contextlib.ExitStack()
    return lasting(Trial(partial(resources.enter_context(ranks(library, 2, axis, setting)), "load")), resources)


def against_torch(
    title: str, prepare: Callable[[str, Setting], Trial], synced: bool | None, lead: float, *others: Contender
) -> Row:
    contenders = [
        Contender(name, partial(prepare, name), name == OURS, synced) for name in (OURS, TorchDistributed.name)
    ]
    return Row(title, [*contenders, *others], {TorchDistributed.name: lead})


def disk_probe(setting: Setting) -> Trial:
    return probes.write_trial(setting, workloads.size_of("bert", setting.scale), synced=True)


def one_ranks_rows(setting: Setting) -> Trial:
    """Saved by 3 ranks and loaded by 7, so that no boundary is shared."""
    import tensorkeep as tk

    table = workloads.arrays("table", setting.scale)["table"]

    def rows_of(rank: int, size: int) -> tk.Sharded:
        start, stop = (len(table) * count // size for count in (rank, rank + 1))
        return tk.Sharded(table[start:stop], shape=table.shape, offset=(start, 0))

    def bytes_read() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    tk.save(setting.folder / "model", {"table": [rows_of(rank, 3) for rank in range(3)]}, durable=False)
    part = rows_of(2, 7)

    def run() -> Reported:
        before, start = bytes_read(), time.perf_counter()
        tk.load_into(setting.folder / "model", {"table": part})
        seconds, ratio = time.perf_counter() - start, (bytes_read() - before) / part.local.nbytes
        return Reported(
            seconds, note=f"reads {ratio:.3f}× its own bytes; 1.1×: {'met' if ratio <= 1.1 else '**missed**'}"
        )

    return Trial(run)


def planning(size: int, replicas: int, setting: Setting) -> Trial:
    call = [PROGRAMS / "bench_group_plan", str(size), str(max(round(1000 * setting.scale), 1)), str(replicas)]

    def run() -> Reported:
        result = json.loads(subprocess.run(call, capture_output=True, check=True).stdout)
        index = f"its index of {result['index_bytes'] / 1e6:.0f} MB takes {result['indexing']:.2f} s more"
        return Reported(result["planning"], note=index)

    return Trial(run)


def s3_load(download: Callable[[S3Server, str], Callable[[], object]], setting: Setting) -> Trial:
    import tensorkeep as tk

    resources = contextlib.ExitStack()
    server = resources.enter_context(S3Server(setting.folder).in_use())
    prefix = tk.save(f"s3://{BUCKET}/model", workloads.arrays("bert", setting.scale))
    return lasting(Trial(download(server, prefix)), resources)


def our_download(server: S3Server, prefix: str) -> Callable[[], object]:
    import tensorkeep as tk

    return partial(tk.load, prefix)


def s3fs_download(server: S3Server, prefix: str) -> Callable[[], object]:
    client, path = server.client(), f"{prefix}.data-00000-of-00001"
    size = client.size(path)
    starts = list(range(0, size, REQUEST_BYTES))
    ends = [*starts[1:], size]
    return partial(client.cat_ranges, [path] * len(starts), starts, ends, batch_size=REQUESTS_AT_ONCE, on_error="raise")


def bare_download(server: S3Server, prefix: str) -> Callable[[], object]:
    """Threads that read a signed link from the socket straight into one new array, with no S3 client."""
    client, path = server.client(), f"{prefix}.data-00000-of-00001"
    size, link = client.size(path), client.sign(path, expiration=3600)

    def fetch(out: np.ndarray, start: int) -> None:
        part = out[start : start + REQUEST_BYTES]
        request = urllib.request.Request(link, headers={"Range": f"bytes={start}-{start + len(part) - 1}"})
        with urllib.request.urlopen(request) as response:
            assert response.readinto(part) == len(part)

    def run() -> np.ndarray:
        out = np.empty(size, np.uint8)
        with concurrent.futures.ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            list(threads.map(partial(fetch, out), range(0, size, REQUEST_BYTES)))
        return out

    return run


ROWS = [
    against_torch("bert: synced save by 2 processes", group_save, True, 1.5, Contender(PROBE, disk_probe, True, True)),
    against_torch("bert: saved by 4 processes, loaded by 2", partial(resharded_load, 4, 0), None, 2),
    against_torch("bert: saved by rows, loaded by columns, 2 processes", partial(resharded_load, 2, -1), None, 2),
    Row("table: one rank's rows out of 7", [Contender(OURS, one_ranks_rows, True)]),
    Row(
        "planning for 4,096 ranks with 1,000 tensors each",
        [
            Contender(OURS, partial(planning, 4096, 1)),
            Contender(f"{OURS}, 8 replicas of each piece", partial(planning, 4096, 8)),
            Contender(f"{OURS}, 1,024 ranks", partial(planning, 1024, 1)),
            Contender(f"{OURS}, 256 ranks", partial(planning, 256, 1)),
        ],
        limit_seconds=10,
    ),
    Row(
        "bert: load from S3 on loopback",
        [
            Contender(OURS, partial(s3_load, our_download), True),
            Contender("s3fs, parallel ranges", partial(s3_load, s3fs_download), False),
            Contender(PROBE, partial(s3_load, bare_download), False),
        ],
        {"s3fs, parallel ranges": 0.8, PROBE: 0.8},
    ),
]

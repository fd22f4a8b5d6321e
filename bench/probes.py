"""The probe as a contender. It tries each plain way to do the work, and races with the fastest."""

import ctypes
import itertools
import mmap
import os
import time
from collections.abc import Callable, Iterable

import numpy as np

from model import PROGRAMS, Setting, Trial, empty_folder, evict

CORES = len(os.sched_getaffinity(0))
KIB, MIB = 2**10, 2**20


def _call(name: str, *arguments: object) -> None:
    function = getattr(ctypes.CDLL(str(PROGRAMS / "libbench_probe.so")), name)
    function.restype = ctypes.c_bool
    if not function(*(ctypes.c_size_t(one) if isinstance(one, int) else one for one in arguments)):
        raise OSError(f"{name} failed")


def _address(memory: mmap.mmap) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data


def _new_memory(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size - size % mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)


def _random_memory(size: int) -> mmap.mmap:
    memory = _new_memory(size)
    memory.madvise(mmap.MADV_HUGEPAGE)
    np.random.default_rng(0).random(dtype=np.float32, out=np.frombuffer(memory, np.float32))
    return memory


def _fastest(run: Callable[..., object], ways: Iterable[tuple], **untimed: Callable[[], object] | None) -> Trial:
    def seconds(way: tuple) -> float:
        (untimed.get("before") or int)()
        start = time.perf_counter()
        result = run(*way)
        elapsed = time.perf_counter() - start
        del result
        (untimed.get("after") or int)()
        return elapsed

    best = min(ways, key=lambda way: min(seconds(way), seconds(way)))
    return Trial(lambda: run(*best), **untimed)


def _stored_file(setting: Setting, size: int) -> bytes:
    path = os.fsencode(setting.folder / "bytes")
    memory = _random_memory(size)
    _call("probe_write", path, _address(memory), len(memory), 2 * MIB, CORES, False, True)
    return path


def read_trial(setting: Setting, size: int, cold: bool) -> Trial:
    path = _stored_file(setting, size)

    def run(block: int, threads: int, direct: bool) -> mmap.mmap:
        memory = _new_memory(size)
        _call("probe_read", path, _address(memory), len(memory), block, threads, direct)
        return memory

    if cold:
        ways = [(256 * KIB, CORES, False), (2 * MIB, 2 * CORES, True), (8 * MIB, 4 * CORES, True)]
        return _fastest(run, ways, before=lambda: evict(setting.folder))
    return _fastest(run, [(block, CORES, False) for block in (128 * KIB, 256 * KIB, 2 * MIB)])


def write_trial(setting: Setting, size: int, synced: bool) -> Trial:
    memory = _random_memory(size)
    path = os.fsencode(setting.folder / "bytes")

    def run(block: int, threads: int, direct: bool) -> None:
        _call("probe_write", path, _address(memory), len(memory), block, threads, direct, synced)

    others = [(2 * MIB, 4 * CORES, True)] if synced else [(block, CORES, False) for block in (256 * KIB, 512 * KIB)]
    return _fastest(run, [(2 * MIB, CORES, False), *others], after=lambda: empty_folder(setting.folder))


def hash_trial(setting: Setting, size: int) -> Trial:
    memory = _random_memory(size)

    def run(block: int) -> None:
        _call("probe_hash", _address(memory), len(memory), block, CORES)

    return _fastest(run, [(block,) for block in (16 * KIB, 64 * KIB, 256 * KIB)])


def mapped_trial(setting: Setting, size: int) -> Trial:
    path = _stored_file(setting, size)

    def run(block: int, populate: bool) -> mmap.mmap:
        with open(path, "rb") as file:
            memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        _call("probe_touch", _address(memory), len(memory), block, CORES, populate)
        return memory

    return _fastest(run, itertools.product((256 * KIB, 4 * MIB), (False, True)))

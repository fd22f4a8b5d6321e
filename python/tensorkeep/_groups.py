"""Gather and broadcast over mpi4py and torch.distributed.

Both are made of tagged messages between rank 0 and each other rank. The libraries' own collectives have no tags, so a
background save could not share a duplicate with the caller's next save; nor could they say which rank is missing, or
let rank 0 tell the others.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import itertools
import math
import os
import re
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from tensorkeep._errors import InvalidArgumentError, IoError, UnsupportedError

_TIMEOUT_VARIABLE = "TENSORKEEP_GROUP_TIMEOUT"
_DEFAULT_TIMEOUT_SECONDS = 1800.0
# What a rank that is ready still gets once another has used up the time.
_GRACE_SECONDS = 1.0
# PyTorch before this cannot give the store of a group. mpi4py before this is untested.
_LEAST_VERSIONS = {"torch": (2, 9), "mpi4py": (3, 1)}


class _Duplicate(Protocol):
    """A private copy of a group. Its calls raise RuntimeError or TimeoutError if the peer does not take part."""

    rank: int
    size: int
    tags: Iterator[int]

    def send(self, peer: int, tag: int, message: bytes, seconds: float) -> None: ...

    def receive(self, peer: int, tag: int, seconds: float) -> bytes: ...


class Channel:
    """What `_native.Collective` calls: one tag on a duplicate."""

    def __init__(self, duplicate: _Duplicate, timeout: float) -> None:
        self.rank = duplicate.rank
        self.size = duplicate.size
        self._duplicate = duplicate
        self._tag = next(duplicate.tags)
        self._timeout = timeout
        # Such a rank's next message may belong to an earlier call, so it is never spoken to again.
        self._lost: dict[int, str] = {}

    def gather(self, message: bytes) -> list[bytes]:
        if self.rank != 0:
            self._send([0], message)
            return []
        return [message, *self._receive(range(1, self.size))]

    def broadcast(self, message: bytes) -> bytes:
        if self.rank != 0:
            return self._receive([0])[0]
        # The ranks that got the message go on to the next gather, so rank 0 must too. A lost rank fails that one.
        with contextlib.suppress(OSError):
            self._send(range(1, self.size), message)
        return message

    def _send(self, peers: Iterable[int], message: bytes) -> None:
        self._with_each(peers, lambda peer, seconds: self._duplicate.send(peer, self._tag, message, seconds))

    def _receive(self, peers: Iterable[int]) -> list[bytes]:
        return self._with_each(peers, lambda peer, seconds: self._duplicate.receive(peer, self._tag, seconds))

    def _with_each(self, peers: Iterable[int], exchange: Callable[[int, float], Any]) -> list[Any]:
        """Serves every peer that is still there before it reports the first that is not."""
        deadline = time.monotonic() + self._timeout
        results = []
        for peer in peers:
            if peer in self._lost:
                continue
            # Marked beforehand, so that Ctrl-C leaves no half-finished exchange in use.
            self._lost[peer] = "an earlier call was interrupted"
            try:
                results.append(exchange(peer, max(deadline - time.monotonic(), _GRACE_SECONDS)))
                del self._lost[peer]
            except (RuntimeError, TimeoutError) as error:
                late = f"no answer within {self._timeout:g} s ({_TIMEOUT_VARIABLE} sets the time)"
                self._lost[peer] = late if time.monotonic() >= deadline else str(error)
        for peer, cause in self._lost.items():
            raise OSError(f"rank {self.rank} lost contact with rank {peer}: {cause}")
        return results


def _free_communicator(mpi: Any, communicator: Any) -> None:
    if not mpi.Is_finalized():
        communicator.Free()


class _MpiDuplicate:
    def __init__(self, mpi: Any, communicator: Any, timeout: float) -> None:
        self._mpi = mpi
        # Buffers that MPI may still touch, since their transfers never finished.
        self._unfinished: list[Any] = []
        self._communicator, request = communicator.Idup()
        self._poll(request.Test, timeout)
        self._communicator.Set_errhandler(mpi.ERRORS_RETURN)
        self.rank: int = communicator.Get_rank()
        self.size: int = communicator.Get_size()
        tag_count = mpi.COMM_WORLD.Get_attr(mpi.TAG_UB)
        self.tags: Iterator[int] = (count % tag_count for count in itertools.count())
        weakref.finalize(self, _free_communicator, mpi, self._communicator).atexit = False

    def send(self, peer: int, tag: int, message: bytes, seconds: float) -> None:
        self._require_thread_support()
        self._finish(self._communicator.Isend(message, peer, tag), seconds)

    def receive(self, peer: int, tag: int, seconds: float) -> bytes:
        self._require_thread_support()
        status = self._mpi.Status()
        self._poll(lambda: self._communicator.Iprobe(peer, tag, status), seconds)
        message = bytearray(status.Get_count())
        self._finish(self._communicator.Irecv(message, peer, tag), seconds)
        return bytes(message)

    def _require_thread_support(self) -> None:
        if self._mpi.Query_thread() < self._mpi.THREAD_MULTIPLE and not self._mpi.Is_thread_main():
            raise ValueError("a save on another thread needs MPI to be initialised with MPI_THREAD_MULTIPLE")

    def _finish(self, request: Any, seconds: float) -> None:
        self._unfinished.append(request)
        self._poll(request.Test, seconds)
        self._unfinished.remove(request)

    @staticmethod
    def _poll(is_done: Callable[[], bool], seconds: float) -> None:
        """MPI's own waits have no timeout, and spin on a processor that a rank which is still writing could use."""
        start = time.monotonic()
        while not is_done():
            waited = time.monotonic() - start
            if waited > seconds:
                raise TimeoutError(f"no answer within {seconds:g} s")
            time.sleep(min(waited / 16, 0.002))


class _TorchDuplicate:
    """Always over gloo, since the messages are in host memory whatever the group's own backend is."""

    def __init__(self, distributed: Any, group: Any, timeout: float) -> None:
        self._torch = sys.modules["torch"]
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.tags: Iterator[int] = (count % 2**31 for count in itertools.count())
        # `new_group` would need the processes outside `group` to join in, and would shift the names of later groups.
        store = distributed.PrefixStore("tensorkeep/", group.get_group_store())
        self._gloo = distributed.ProcessGroupGloo(store, self.rank, self.size, datetime.timedelta(seconds=timeout))

    def send(self, peer: int, tag: int, message: bytes, seconds: float) -> None:
        for part in (len(message).to_bytes(8, "little"), message):
            self._transfer(self._gloo.send, bytearray(part), peer, tag, seconds)

    def receive(self, peer: int, tag: int, seconds: float) -> bytes:
        size = int.from_bytes(self._transfer(self._gloo.recv, bytearray(8), peer, tag, seconds), "little")
        return bytes(self._transfer(self._gloo.recv, bytearray(size), peer, tag, seconds))

    def _transfer(self, start: Callable[..., Any], buffer: bytearray, peer: int, tag: int, seconds: float) -> bytearray:
        if buffer:
            tensor = self._torch.frombuffer(buffer, dtype=self._torch.uint8)
            start([tensor], peer, tag).wait(datetime.timedelta(milliseconds=math.ceil(seconds * 1000)))
        return buffer


_torch_duplicates: weakref.WeakKeyDictionary[Any, _Duplicate] = weakref.WeakKeyDictionary()


def _duplicate_of_torch_group(distributed: Any, group: Any, timeout: float) -> _Duplicate:
    if group not in _torch_duplicates:
        _torch_duplicates[group] = _TorchDuplicate(distributed, group, timeout)
    return _torch_duplicates[group]


@functools.cache
def _attribute_key(mpi: Any) -> Any:
    return mpi.Comm.Create_keyval()


def _duplicate_of_communicator(mpi: Any, communicator: Any, timeout: float) -> _Duplicate:
    """Kept as an MPI attribute, so that it goes when the communicator is freed."""
    if not communicator:
        raise InvalidArgumentError("group= is a null communicator: this process is not a member")
    duplicate: _Duplicate | None = communicator.Get_attr(_attribute_key(mpi))
    if duplicate is None:
        duplicate = _MpiDuplicate(mpi, communicator, timeout)
        communicator.Set_attr(_attribute_key(mpi), duplicate)
    return duplicate


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE)
    if not text:
        return _DEFAULT_TIMEOUT_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise InvalidArgumentError(f"{_TIMEOUT_VARIABLE} must be a positive number of seconds, not {text!r}")


def _require_version(package: str) -> None:
    found, least = str(sys.modules[package].__version__), _LEAST_VERSIONS[package]
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < least:
        raise UnsupportedError(f"group= needs {package} {least[0]}.{least[1]} or later, but this is {found}")


def open_channel(group: Any) -> Channel:
    """The first call for a group waits for all its ranks; later ones send nothing."""
    mpi: Any = sys.modules.get("mpi4py.MPI")
    distributed: Any = sys.modules.get("torch.distributed")
    timeout = _timeout()
    try:
        if mpi is not None and isinstance(group, mpi.Comm) and not isinstance(group, mpi.Intercomm):
            _require_version("mpi4py")
            return Channel(_duplicate_of_communicator(mpi, group, timeout), timeout)
        if distributed is not None and isinstance(group, distributed.ProcessGroup):
            _require_version("torch")
            return Channel(_duplicate_of_torch_group(distributed, group, timeout), timeout)
    except UnsupportedError:
        raise
    except (RuntimeError, TimeoutError) as error:
        raise IoError(f"not every rank of the group joined in: {error}") from error
    raise TypeError(
        "group= takes an mpi4py intracommunicator or a torch process group that this process belongs to, "
        f"not {type(group).__name__}"
    )

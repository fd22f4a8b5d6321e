"""A lock for stores that have none: a small object that its holder keeps rewriting.

A lease expires once it has stayed unchanged for its whole term, and anybody may then take it over. So a dead holder
delays the next save to its path, but never blocks it. The term is measured by the store's clock, or by watching the
object, and never by comparing the clocks of two machines.

Before its holder publishes or removes anything, it confirms the lease. Where the store writes conditionally, a lease
that was renewed in the last half of a term cannot have been taken, so that costs no request. Otherwise the holder reads
the object, and so finds out if it was replaced.
"""

from __future__ import annotations

import abc
import contextlib
import json
import logging
import math
import os
import re
import threading
import time
import uuid
from typing import NamedTuple

_TERM_VARIABLE = "TENSORKEEP_LEASE_SECONDS"
_DEFAULT_TERM_SECONDS = 30.0
_RENEWALS_PER_TERM = 6
# Stores tell the time in whole seconds, so an age can seem this much greater than it is.
_TICK_SECONDS = 1.0


class Sighting(NamedTuple):
    contents: bytes
    # Any value that changes with the contents.
    version: object


class Slot(abc.ABC):
    """The object that holds a lease."""

    @property
    def is_atomic(self) -> bool:
        """Whether the store is known to check the condition of `swap` and write in one step."""
        return False

    @abc.abstractmethod
    def peek(self) -> Sighting | None:
        """None if there is no such object."""

    @abc.abstractmethod
    def age(self) -> float:
        """The seconds, by the store's clock, since the write that `peek` last saw. 0 if the store does not tell."""

    @abc.abstractmethod
    def swap(self, version: object, contents: bytes) -> object:
        """Writes it, and returns the new version. It may return None instead if the object no longer has `version`,
        where None means absent."""

    @abc.abstractmethod
    def clear(self) -> None: ...

    def learn_conditions(self, version: object, contents: bytes) -> object:
        """Lets the slot try the store's conditional writes on a lease that was just taken. Returns its version."""
        return version


class _Record(NamedTuple):
    process: str
    lease: str
    term: float
    # It makes every renewal differ from the last, and is never compared with a clock.
    written: float

    @staticmethod
    def parse(contents: bytes, term: float) -> _Record:
        """What cannot be understood counts as somebody's lease of `term` seconds."""
        with contextlib.suppress(ValueError, TypeError):
            process, lease, stated_term, written = json.loads(contents)
            if math.isfinite(stated_term):
                return _Record(process, lease, float(stated_term), float(written))
        return _Record("", "", term, 0.0)


class _Process:
    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.leases: dict[str, Lease] = {}


_process = _Process()


def _forget_parent() -> None:
    global _process
    _process = _Process()


os.register_at_fork(after_in_child=_forget_parent)


def _now() -> float:
    """A clock that counts the time for which the machine was suspended. On macOS, the monotonic one does."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def _term() -> float:
    text = os.environ.get(_TERM_VARIABLE)
    with contextlib.suppress(ValueError):
        if 0 < (term := float(text or _DEFAULT_TERM_SECONDS)) < 1e6:
            return term
    raise ValueError(f"{_TERM_VARIABLE} must be a positive number of seconds, not {text!r}")


class Lease:
    """A claim on the object `name`, which guards all objects whose names start as its own does before the last dot."""

    def __init__(self, slot: Slot, name: str) -> None:
        self._slot = slot
        self._name = name
        self._id = uuid.uuid4().hex
        self._owner = _process
        self._term = _term()
        self._mutex = threading.Lock()
        self._released = threading.Event()
        # None unless the lease is held.
        self._version: object = None
        self._renewed = 0.0

    def acquire(self, may_wait: bool) -> bool:
        """False if another process has it.

        With `may_wait`, a lease that has not expired is watched until it does, or until its holder shows that it lives.
        """
        if _process.leases.setdefault(self._name, self) is not self:
            return False
        try:
            with self._mutex:
                self._take(may_wait)
        except BaseException:
            self.release()
            raise
        if self._version is None:
            self.release()
            return False
        # While Python shuts down no thread can start, and `_confirm` alone renews.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._keep_alive, name="tensorkeep-lease", daemon=True).start()
        return True

    def is_taken(self) -> bool:
        """Whether a live process may have it."""
        if self._name in _process.leases:
            return True
        found = self._slot.peek()
        return found is not None and self._seconds_left(found) > 0

    def release(self) -> None:
        if self._owner is not _process or self._released.is_set():
            return
        self._released.set()
        try:
            # If the store is out of reach, the lease expires.
            with contextlib.suppress(Exception):
                self._confirm()
                self._slot.clear()
        finally:
            del _process.leases[self._name]

    @staticmethod
    def confirm_all_over(name: str) -> None:
        """Raises OSError unless every lease that this process took over the object `name` is still its own."""
        for lease in list(_process.leases.values()):
            if lease._renewed and name.startswith(lease._name.rpartition(".")[0]):
                lease._confirm()

    def _take(self, may_wait: bool) -> None:
        if self._slot.is_atomic and self._write(None):
            return
        found = self._slot.peek()
        if found is not None and (left := self._seconds_left(found)) > 0:
            if not may_wait:
                return
            watched, found = found, self._watch(found, left)
            if found not in (watched, None):
                return
        if self._write(found.version if found else None):
            self._version = self._slot.learn_conditions(self._version, self._contents())

    def _seconds_left(self, found: Sighting) -> float:
        record = _Record.parse(found.contents, self._term)
        # This process does not hold it, so a lease in its name is one that it failed to remove.
        return 0 if record.process == _process.name else record.term - max(self._slot.age() - _TICK_SECONDS, 0)

    def _watch(self, found: Sighting, seconds: float) -> Sighting | None:
        """What the slot holds as soon as that is no longer `found`, or else after `seconds`."""
        logging.getLogger("tensorkeep").warning(
            "%s: waiting up to %d s to see whether the process that holds this lease still lives",
            re.sub("(?<=://)[^/]*@", "", self._name, count=1),
            math.ceil(seconds),
        )
        deadline = _now() + seconds
        while True:
            time.sleep(min(max(deadline - _now(), 0), self._term / _RENEWALS_PER_TERM / 4, 0.5))
            is_over = _now() >= deadline
            if (latest := self._slot.peek()) != found or is_over:
                return latest

    def _confirm(self) -> None:
        with self._mutex:
            if self._version is not None and self._is_stale():
                self._renew()
            elif self._version is not None and not self._slot.is_atomic:
                self._look()
            if self._version is None:
                raise OSError(f"this save lost its lease of {self._term:g} s, and another has taken its place")

    def _is_stale(self) -> bool:
        return _now() - self._renewed > self._term / 2

    def _renew(self) -> None:
        if (self._slot.is_atomic and not self._is_stale()) or self._look():
            self._write(self._version)

    def _look(self) -> bool:
        """Whether the slot holds this lease, whose version is then the one that is there."""
        found = self._slot.peek()
        self._version = found.version if found and _Record.parse(found.contents, 0).lease == self._id else None
        return self._version is not None

    def _contents(self) -> bytes:
        return json.dumps(_Record(_process.name, self._id, self._term, time.time())).encode()

    def _write(self, expected: object) -> bool:
        started = _now()
        self._version = self._slot.swap(expected, self._contents())
        # A write whose answer was lost makes the next attempt look like a conflict.
        if self._version is None and self._look():
            self._version = self._slot.swap(self._version, self._contents())
        if self._version is not None:
            self._renewed = started
        return self._version is not None

    def _keep_alive(self) -> None:
        while not self._released.wait(self._term / _RENEWALS_PER_TERM):
            # A renewal that fails is tried again, at the latest by `_confirm`.
            with self._mutex, contextlib.suppress(Exception):
                if self._version is not None and not self._released.is_set():
                    self._renew()

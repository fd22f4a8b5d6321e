"""A lock for stores that have none: a small object that its holder keeps rewriting.

Whoever sees it unchanged for the whole of its term may take it over, so a dead holder delays the next save but never
blocks it. A holder that may have been silent for that long renews the lease before it publishes or removes anything,
and so finds out if it was replaced.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import threading
import time
import uuid
from typing import NamedTuple, Protocol

_TERM_VARIABLE = "TENSORKEEP_LEASE_SECONDS"
_DEFAULT_TERM_SECONDS = 30.0
_RENEWALS_PER_TERM = 6
# The most by which two machines' clocks are taken to differ. S3 refuses a client that is further off.
_CLOCK_SKEW_SECONDS = 900


class Slot(Protocol):
    """The object that holds a lease. A version is any value that changes with its contents."""

    def peek(self) -> tuple[bytes, object] | None:
        """Its contents and version, or None if there is no such object."""

    def swap(self, version: object, contents: bytes) -> object:
        """Writes it if it still has `version`, where None means absent. Returns the new version, or else None."""

    def clear(self) -> None: ...


class _Record(NamedTuple):
    process: str
    lease: str
    term: float
    written: float

    @staticmethod
    def parse(contents: bytes, term: float) -> _Record:
        """What cannot be understood counts as somebody's fresh lease of `term` seconds."""
        with contextlib.suppress(ValueError, TypeError):
            process, lease, stated_term, written = json.loads(contents)
            if math.isfinite(stated_term):
                return _Record(process, lease, float(stated_term), float(written))
        return _Record("", "", term, time.time())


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
    """Unlike `time.monotonic`, this clock counts the time for which the machine was suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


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

    def acquire(self) -> bool:
        """False if a live process has it. Finding that out takes up to one renewal, and a takeover up to one term."""
        if _process.leases.setdefault(self._name, self) is not self:
            return False
        try:
            with self._mutex:
                found = self._slot.peek()
                if found is None or self._has_lapsed(*found):
                    self._write(found[1] if found else None)
                elif self._slot.peek() is None:
                    self._write(None)
        finally:
            if self._version is None:
                del _process.leases[self._name]
        if self._version is not None:
            # While Python shuts down no thread can start, and `confirm` alone renews.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._keep_alive, name="tensorkeep-lease", daemon=True).start()
        return self._version is not None

    def is_taken(self) -> bool:
        """Whether a live process has it. This writes nothing, but may wait as long as `acquire`."""
        if self._name in _process.leases:
            return True
        found = self._slot.peek()
        return found is not None and not self._has_lapsed(*found)

    def release(self) -> None:
        if self._owner is not _process or self._released.is_set():
            return
        self._released.set()
        try:
            # If the store is out of reach, the lease lapses.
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

    def _confirm(self) -> None:
        with self._mutex:
            if self._version is not None and _now() - self._renewed > self._term / 2:
                self._write(self._version)
            if self._version is None:
                raise OSError(f"this save was silent for over {self._term:g} s, and another has taken its place")

    def _has_lapsed(self, contents: bytes, version: object) -> bool:
        record = _Record.parse(contents, self._term)
        if record.process == _process.name or time.time() - record.written > record.term + _CLOCK_SKEW_SECONDS:
            return True
        deadline = _now() + record.term
        while _now() < deadline:
            time.sleep(min(record.term / _RENEWALS_PER_TERM / 4, 0.5))
            if self._slot.peek() != (contents, version):
                return False
        return True

    def _write(self, expected: object) -> None:
        started = _now()
        contents = json.dumps(_Record(_process.name, self._id, self._term, time.time())).encode()
        version = self._slot.swap(expected, contents)
        # A write whose answer was lost makes the next attempt look like a conflict.
        if version is None and (found := self._slot.peek()) and _Record.parse(found[0], 0).lease == self._id:
            version = self._slot.swap(found[1], contents)
        self._version = version
        if version is not None:
            self._renewed = started

    def _keep_alive(self) -> None:
        while not self._released.wait(self._term / _RENEWALS_PER_TERM):
            # A renewal that fails is tried again, at the latest by `_confirm`.
            with self._mutex, contextlib.suppress(Exception):
                if self._version is not None and not self._released.is_set():
                    self._write(self._version)

"""Stopping all the ranks of a job at one step, when a signal has reached any of them."""

from __future__ import annotations

import signal
import weakref
from collections.abc import Iterable
from typing import Any

from tensorkeep import _native
from tensorkeep._arrays._distributed import as_collective

# By signal. Several managers may wait for the same one.
_waiting: dict[int, weakref.WeakSet[StopRequest]] = {}
_handlers_before: dict[int, Any] = {}


def _note_signal(number: int, frame: object) -> None:
    # With no manager left to ask, the signal must mean again what it did, or nothing could end the process.
    if not _waiting[number]:
        signal.signal(number, _handlers_before[number] or signal.SIG_DFL)
        signal.raise_signal(number)
    for request in _waiting[number]:
        request.is_signalled = True


class StopRequest:
    """Whether to stop. It has messages of its own in `group`, so asking never waits for a background save."""

    def __init__(self, group: Any) -> None:
        self.is_signalled = False
        self.is_agreed = False
        self._group = group
        self._collective: _native.Collective | None = None

    def listen_for(self, signals: Iterable[int]) -> None:
        for number in signals:
            _waiting.setdefault(number, weakref.WeakSet()).add(self)
            before = signal.signal(number, _note_signal)
            if before is not _note_signal:
                _handlers_before[number] = before

    def agree(self) -> bool:
        if not self.is_agreed and self._group is None:
            self.is_agreed = self.is_signalled
        elif not self.is_agreed:
            self._collective = self._collective or as_collective(self._group)
            assert self._collective is not None
            self.is_agreed = self._collective.any(self.is_signalled)
        return self.is_agreed

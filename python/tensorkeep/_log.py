"""The logger `tensorkeep`. It speaks at the level INFO, which is off until the program turns it on."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from tensorkeep import _native

_LOGGER = logging.getLogger("tensorkeep")


def engine_log() -> Callable[[str], None] | None:
    """Where the engine sends its lines, or None if nobody listens."""
    return (lambda line: _LOGGER.info("%s", line)) if _LOGGER.isEnabledFor(logging.INFO) else None


def log_blocking_save(path: str, size: int | None, started: float) -> None:
    """Reports a save that began at the `time.monotonic()` of `started` and has just ended.

    Without a `size`, the checkpoint is opened to find it out.
    """
    if _LOGGER.isEnabledFor(logging.INFO):
        seconds = time.monotonic() - started
        if size is None:
            reader = _native.Reader(path, None, True)
            size = sum(reader.describe(name)[2] for name in reader.names())
        _LOGGER.info("%s", _native.save_summary(path, size, seconds, seconds))

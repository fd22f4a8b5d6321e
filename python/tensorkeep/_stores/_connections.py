"""Drivers that have one connection, such as those of SFTP and FTP, made safe for many threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

from fsspec.utils import tokenize


class OneAtATime:
    """Stands for a driver's instance, or for a file of it, and lets one thread at a time call its methods."""

    def __init__(self, target: Any, owner: OneAtATime | None = None) -> None:
        self.target = target
        self._owner = owner or self
        self._turn = threading.RLock()
        # Whether a call has failed in a way that may have ended the connection.
        self.is_suspect = False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.target, name)
        if not callable(found):
            return found

        def in_turn(*arguments: Any, **options: Any) -> Any:
            with self._owner._turn:
                try:
                    result = found(*arguments, **options)
                except (FileNotFoundError, FileExistsError):
                    raise
                except BaseException:
                    self._owner.is_suspect = True
                    raise
            return OneAtATime(result, self._owner) if name == "open" else result

        return in_turn


_connections: dict[tuple[type, int, str], OneAtATime] = {}


def connection(driver: Any, options: Mapping[str, Any]) -> OneAtATime:
    """This process's instance of `driver`. It is not in fsspec's cache, which the program uses too."""
    key = (driver, os.getpid(), tokenize(**options))
    if key not in _connections or _connections[key].is_suspect:
        _connections[key] = OneAtATime(driver(**options, skip_instance_cache=True))
    return _connections[key]

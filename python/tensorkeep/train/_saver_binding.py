"""The extension's Saver, kept pointed at Python's arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._types import StrPath
from tensorkeep.train._not_found import missing_is_value_error
from tensorkeep.train._saveables import Entry, VarList, entries_of, leaves_of
from tensorkeep.train._saver_def import SaverDef

if TYPE_CHECKING:
    from tensorkeep.train._builders import BuilderCalls


@dataclass(frozen=True)
class Settings:
    """A Saver's options, as the extension reads them."""

    reshape: bool
    sharded: bool
    max_to_keep: int
    keep_checkpoint_every_n_hours: float
    name: str
    restore_sequentially: bool
    filename: StrPath
    durable: bool
    threads: int | None
    builder_calls: BuilderCalls | None
    saver_def: SaverDef | None = None
    allow_empty: bool = False
    write_version: int = 2
    pad_step_number: bool = False
    save_relative_paths: bool = True
    build_save: bool = True
    build_restore: bool = True
    clock: Callable[[], float] | None = None


class Engine:
    """The extension's Saver, and all the Python objects that it borrows. Calls take turns."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        self.native = _native.Saver(settings)
        self._entries: list[Entry] | None = None
        self._stays_bound = False
        # A dict that was given, and what it held when last looked at.
        self._source: Mapping[str, Any] = {}
        self._held: dict[str, Any] = {}

    @property
    def is_built(self) -> bool:
        return self._entries is not None

    def build(self, var_list: VarList) -> None:
        self._bind(var_list, not self.settings.build_save)
        self._source = var_list if isinstance(var_list, Mapping) else {}
        self._held = dict(self._source)

    def _bind(self, var_list: VarList, for_restore: bool) -> None:
        entries = entries_of(var_list)
        self.native.bind(entries, for_restore)
        self._entries = entries
        self._stays_bound = all(leaf.stays_in_place() for leaf in leaves_of(entries))

    def saver_def(self) -> SaverDef:
        with self.lock:
            self._built_entries()
            return SaverDef(*self.native.saver_def())

    @contextmanager
    def bound(self, for_restore: bool) -> Iterator[_native.Saver]:
        """The native Saver, pointed at the variables as they are now."""
        with self.lock:
            entries = self._built_entries()
            if any(self._source.get(key, value) is not value for key, value in self._held.items()):
                held = {key: self._source.get(key, value) for key, value in self._held.items()}
                self._bind(held, for_restore)
                self._held = held
            elif not self._stays_bound:
                self.native.bind(entries, for_restore)
            yield self.native

    def restore(self, path: StrPath | None) -> None:
        if not self._built_entries():
            return
        if path is None:
            raise InvalidArgumentError("there is nothing to restore from: the path is None")
        with missing_is_value_error():
            reader = _native.Reader(os.fspath(path), self.settings.threads, True)
        with self.bound(for_restore=True) as native:
            native.restore(reader)

    def _built_entries(self) -> list[Entry]:
        if self._entries is None:
            raise RuntimeError("this Saver was made with defer_build: call build() first")
        return self._entries

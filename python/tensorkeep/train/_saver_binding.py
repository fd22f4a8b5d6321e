"""The extension's Saver, kept pointed at Python's arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError, warn
from tensorkeep._types import StrPath
from tensorkeep.train._not_found import missing_is_value_error
from tensorkeep.train._saveables import Binding, Entry, VarList, flattened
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
        self._locks: dict[int, threading.RLock] = {}
        self.native = _native.Saver(settings)
        self._entries: list[Entry] | None = None
        self._stays_bound = False
        self._has_warned = not settings.build_restore
        # A dict that was given, and what it held when last looked at, or else the items of a list.
        self._source: Mapping[str, Any] = {}
        self._held: dict[str, Any] | list[Any] = {}

    @property
    def lock(self) -> threading.RLock:
        """Each process has its own, since a forked child would inherit one that is held for ever."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @property
    def is_built(self) -> bool:
        return self._entries is not None

    def build(self, var_list: VarList) -> None:
        held = dict(var_list) if isinstance(var_list, Mapping) else list(flattened(var_list))
        self._bind(held, Binding(not self.settings.build_save, home=var_list))
        self._source = var_list if isinstance(var_list, Mapping) else {}

    def _bind(self, held: dict[str, Any] | list[Any], binding: Binding) -> None:
        entries = binding.entries_of(held)
        self.native.bind(entries, binding.for_restore)
        self._entries, self._held, self._stays_bound = entries, held, binding.lasts

    def saver_def(self) -> SaverDef:
        with self.lock:
            self._built_entries()
            return SaverDef(*self.native.saver_def())

    def bound(self, binding: Binding | None = None) -> _native.Saver:
        """The native Saver, pointed at the variables as they are now: for a save, unless `binding` says otherwise.

        Hold the lock from this call until the result has been used.
        """
        self._built_entries()
        binding = binding or Binding(for_restore=False)
        held = self._held
        if isinstance(held, dict) and any(self._source.get(key, one) is not one for key, one in held.items()):
            held = {key: self._source.get(key, one) for key, one in held.items()}
        if held is not self._held or not self._stays_bound:
            self._bind(held, binding)
        if binding.unrestorable and not binding.for_restore and not self._has_warned:
            self._has_warned = True
            warn(
                f"this Saver cannot restore {', '.join(map(repr, binding.unrestorable[:5]))} as they are; it needs "
                "writable arrays in this machine's byte order, and text as bytes objects, as a Variable holds it"
            )
        return self.native

    def restore(self, path: StrPath | None) -> None:
        if not self._built_entries():
            return
        if path is None:
            raise InvalidArgumentError("there is nothing to restore from: the path is None")
        with missing_is_value_error():
            reader = _native.Reader(os.fspath(path), self.settings.threads, True)
        binding = Binding(True, lambda name: reader.describe(name)[1] if name in reader else None, self._source)
        with self.lock:
            self.bound(binding).restore(reader)
            binding.finish()

    def _built_entries(self) -> list[Entry]:
        if self._entries is None:
            raise RuntimeError("this Saver was made with defer_build: call build() first")
        return self._entries

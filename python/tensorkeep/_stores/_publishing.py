"""How a file written through fsspec is made to appear in one step.

fsspec's transactions promise that, but a driver may lack them, or keep the interface and publish at another moment. So
before a process first writes to a bucket or a host, it watches a scratch file go through one.
"""

from __future__ import annotations

import contextlib
import enum
import posixpath
import secrets
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tensorkeep._stores._connections import OneAtATime
from tensorkeep._stores._store import MOST_PARTS, Store, Upload

_BLOCK_BYTES = 16 << 20
# The smallest block that every store takes.
_TRIAL_BLOCK_BYTES = 5 << 20

_Result = TypeVar("_Result")


class _Moment(enum.Enum):
    """When a file gets its name."""

    COMMIT = enum.auto()
    CLOSE = enum.auto()
    RENAME = enum.auto()


# A transaction of the first two would keep its file in the server's /tmp, which may be missing or on another disk.
_KNOWN_MOMENTS = {"SFTPFileSystem": _Moment.RENAME, "FTPFileSystem": _Moment.RENAME, "MemoryFileSystem": _Moment.COMMIT}

# For each instance of a driver, what the trials have shown in each bucket or top folder.
_moments_found: weakref.WeakKeyDictionary[Any, dict[str, _Moment | None]] = weakref.WeakKeyDictionary()
# For each instance of a driver, a private one that is in a transaction for ever. Others share the first.
_deferring_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

_REFUSAL = "its driver cannot make a file appear there in one step, so it is only read from"


def scratch_path(path: str) -> str:
    """A new name beside `path`. The engine knows it for a pending file, and clears it away if this process dies."""
    return f"{path}.tk-tmp-{secrets.token_hex(8)}"


def in_folder(fs: Any, path: str, write: Callable[[], _Result]) -> _Result:
    """Calls `write`, again after making the folder of `path` if that is what it lacked."""
    try:
        return write()
    except FileExistsError:
        raise
    except Exception as error:
        # FTP has one answer for a missing folder and for a refusal.
        fs.invalidate_cache()
        if not isinstance(error, FileNotFoundError) and fs.exists(posixpath.dirname(path)):
            raise
    fs.makedirs(posixpath.dirname(path), exist_ok=True)
    return write()


class PendingFile(NamedTuple):
    file: Any
    # The file is closed, unless that would publish it.
    prepare: Callable[[], object]
    publish: Callable[[], object]
    discard: Callable[[], object]


def _give_up(file: Any) -> None:
    try:
        if hasattr(file, "discard"):
            file.discard()
    finally:
        # Otherwise the file would upload its buffer when it is collected.
        with contextlib.suppress(AttributeError):
            (file.target if isinstance(file, OneAtATime) else file).closed = True


class Publisher:
    """Opens files that stay unseen until they are published."""

    def __init__(self, fs: Any, new_instance: Callable[[], Any], kinds: set[str], path: str) -> None:
        """For the bucket or top folder of `path`. Raises NotImplementedError if the driver cannot do that there."""
        # Arrow has no transactions, and its HDFS deletes a file before it moves another over it.
        if "ArrowFSWrapper" in kinds:
            raise NotImplementedError(_REFUSAL)
        self._fs = fs
        self._new_instance = new_instance
        self._moment = next((moment for kind, moment in _KNOWN_MOMENTS.items() if kind in kinds), None)
        if self._moment is None:
            found, top = _moments_found.setdefault(fs, {}), path.lstrip("/").partition("/")[0]
            # A refusal is not final: another process may have cleared the scratch file away.
            self._moment = found[top] = found.get(top) or self._try_out(scratch_path(path))
        if self._moment is None:
            raise NotImplementedError(_REFUSAL)

    def open(self, path: str, size: int) -> PendingFile:
        block_size = max(_BLOCK_BYTES, -(-size // MOST_PARTS))
        if self._moment is _Moment.RENAME:
            return self._open_beside(path, block_size)
        file = self._open_deferred(path, block_size)
        if self._moment is _Moment.COMMIT:
            return PendingFile(file, file.close, file.commit, lambda: _give_up(file))
        return PendingFile(file, lambda: None, file.close, lambda: _give_up(file))

    def _open_beside(self, path: str, block_size: int) -> PendingFile:
        fs, pending = self._fs, scratch_path(path)
        # FTP would not find the folder missing until its first block is sent.
        in_folder(fs, pending, lambda: fs.pipe_file(pending, b""))
        file = fs.open(pending, "wb", block_size=block_size)

        def discard() -> None:
            with contextlib.suppress(Exception):
                file.close()
            fs.rm_file(pending)

        return PendingFile(file, file.close, lambda: fs.mv(pending, path), discard)

    def _open_deferred(self, path: str, block_size: int) -> Any:
        if (deferring := _deferring_twins.get(self._fs)) is None:
            deferring = self._new_instance()
            deferring.start_transaction()
            _deferring_twins[self._fs] = deferring = (
                OneAtATime(deferring) if isinstance(self._fs, OneAtATime) else deferring
            )
        file = in_folder(self._fs, path, lambda: deferring.open(path, "wb", block_size=block_size))
        deferring.transaction.files.clear()
        return file

    def _try_out(self, path: str) -> _Moment | None:
        """When a file of more than one block appears at `path`. None if it does too early, or never."""

        def is_there() -> bool:
            self._fs.invalidate_cache()
            with contextlib.suppress(FileNotFoundError):
                return bool(self._fs.info(path))
            return False

        file = self._open_deferred(path, _TRIAL_BLOCK_BYTES)
        try:
            file.write(bytes(_TRIAL_BLOCK_BYTES + 1))
            if is_there():
                file.close()
                return None
            file.close()
            if is_there():
                return _Moment.CLOSE
            try:
                file.commit()
            except (AttributeError, ValueError, NotImplementedError):
                return None
            return _Moment.COMMIT if is_there() else None
        except BaseException:
            with contextlib.suppress(Exception):
                _give_up(file)
            raise
        finally:
            with contextlib.suppress(Exception):
                self._fs.rm_file(path)


class FileUpload(Upload):
    def __init__(self, store: Store, url: str, pending: PendingFile) -> None:
        super().__init__(store, url)
        self._pending = pending

    def send(self, data: memoryview) -> None:
        for start in range(0, len(data), _BLOCK_BYTES):
            self._pending.file.write(data[start : start + _BLOCK_BYTES].tobytes())

    def finish(self) -> None:
        self._pending.prepare()
        self.confirm_leases()
        self._pending.publish()

    def discard(self) -> None:
        self._pending.discard()

"""The engine's storage interface over any fsspec driver."""

from __future__ import annotations

import abc
import contextlib
import datetime
import os
import posixpath
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorkeep._stores._lease import Lease, Slot
from tensorkeep._stores._messages import explained

PART_BYTES = 16 << 20
# Each of S3, Google Cloud Storage and Azure takes at least this many parts.
MOST_PARTS = 10_000

_VERSION_FIELDS = ("generation", "ETag", "etag", "sha")
_TIME_FIELDS = ("LastModified", "last_modified", "mtime", "created")

# For each instance of a driver, a private one that is in a transaction for ever. Others share the first.
_deferring_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Status(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: float = 0.0
    version: str = ""


def replaced_error() -> FileNotFoundError:
    return FileNotFoundError("it was replaced or removed after it was opened")


class Store:
    """What `bind_storage.cc` calls, from any thread. Subclasses replace the methods named after objects."""

    def __init__(self, driver: Any, options: Mapping[str, Any], given_url: str) -> None:
        self._driver = driver
        self._given_url = given_url
        # Other drivers pass what they do not know on to their client library. Their caches are cleared instead.
        self._options = {**options, "use_listings_cache": False} if driver.async_impl else dict(options)
        # By process, since a driver's connections and event loop do not survive `fork`. The parent's stays referenced:
        # finalising it in the child would close connections that the parent still uses.
        self._instances = {os.getpid(): driver(**self._options)}

    @property
    def fs(self) -> Any:
        if os.getpid() not in self._instances:
            self._instances[os.getpid()] = self._driver(**self._options)
        return self._instances[os.getpid()]

    def explained(self, url: str, action: str) -> contextlib.AbstractContextManager[None]:
        return explained(url, action, self._options)

    def canonical(self, url: str) -> str:
        """Keys are literal, but people mean the same by `run//ckpt` and `run/./ckpt` as they do on a disk."""
        scheme, _, rest = url.partition("://")
        authority, _, path = rest.partition("/")
        return f"{scheme.lower()}://{authority}{posixpath.normpath('/' + path.lstrip('/')).rstrip('/')}"

    def status(self, url: str) -> Status | None:
        with self.explained(url, "look it up"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self.find_object(self.canonical(url))
        return None

    def names(self, folder: str) -> list[str]:
        with self.explained(folder, "list it"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted(set(self.list_objects(self.canonical(folder))))
        return []

    def read(self, url: str, version: str, offset: int, out: memoryview) -> None:
        """Fills `out`, which lies within the object as it was at `version`. No view of `out` may outlive the call."""
        with self.explained(url, "read it"):
            self.read_object(self.canonical(url), version, offset, out)

    def create(self, url: str, size: int) -> Upload:
        with self.explained(url, "create it"):
            return self.start_object(url, size)

    def remove(self, url: str) -> None:
        with self.explained(url, "remove it"), contextlib.suppress(FileNotFoundError):
            Lease.confirm_all_over(self.canonical(url))
            self.fs.rm_file(self.canonical(url))

    def try_lock(self, url: str) -> Lease | None:
        with self.explained(url, "lock it"):
            lease = Lease(self.lock_object(self.canonical(url)), self.canonical(url))
            return lease if lease.acquire() else None

    def is_locked(self, url: str) -> bool:
        with self.explained(url, "look it up"):
            return Lease(self.lock_object(self.canonical(url)), self.canonical(url)).is_taken()

    def find_object(self, url: str) -> Status:
        self.fs.invalidate_cache()
        info = self.fs.info(url)
        if info["type"] == "directory":
            return Status(is_folder=True)
        when = next((info[field] for field in _TIME_FIELDS if info.get(field)), 0.0)
        modified = when.timestamp() if isinstance(when, datetime.datetime) else when
        version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), f"{info['size']} {modified}")
        return Status(False, info["size"], modified if isinstance(modified, int | float) else 0.0, str(version))

    def list_objects(self, folder: str) -> list[str]:
        self.fs.invalidate_cache()
        itself = self.fs._strip_protocol(folder).strip("/")
        paths = (path.strip("/") for path in self.fs.ls(folder, detail=False))
        return [posixpath.basename(path) for path in paths if path != itself]

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        data = self.fs.cat_file(url, start=offset, end=offset + len(out))
        if self.find_object(url).version != version:
            raise replaced_error()
        if len(data) != len(out):
            raise OSError(f"{len(out)} bytes were asked for at offset {offset}, but {len(data)} came")
        out[:] = data

    def start_object(self, url: str, size: int) -> Upload:
        return _DeferredFileUpload(self, url, size)

    def lock_object(self, url: str) -> Slot:
        return PlainSlot(self, url)

    def open_deferred(self, url: str, size: int) -> Any:
        """A file as fsspec's transactions use it: unseen until its `commit`."""
        if (deferring := _deferring_twins.get(self.fs)) is None:
            deferring = self._driver(**self._options, skip_instance_cache=True)
            deferring.start_transaction()
            _deferring_twins[self.fs] = deferring
        block_size = max(PART_BYTES, -(-size // MOST_PARTS))
        try:
            file = deferring.open(url, "wb", block_size=block_size)
        except FileNotFoundError:
            self.fs.makedirs(posixpath.dirname(url), exist_ok=True)
            file = deferring.open(url, "wb", block_size=block_size)
        deferring.transaction.files.clear()
        if not hasattr(file, "commit"):
            file.close()
            raise NotImplementedError("its driver cannot publish a file in one step, so it is only read from")
        return file


class Upload(abc.ABC):
    """An object on its way to a store."""

    def __init__(self, store: Store, url: str) -> None:
        self._store = store
        self._url = url
        self._process = os.getpid()

    def write(self, data: memoryview) -> None:
        """Appends `data`, of which no view may outlive the call."""
        with self._store.explained(self._url, "write it"):
            self.send(data)

    def close(self) -> None:
        with self._store.explained(self._url, "finish it"):
            self.finish()

    def abort(self) -> None:
        """The failure that led here is the one to report. A forked child leaves its parent's upload alone."""
        if self._process == os.getpid():
            with contextlib.suppress(Exception):
                self.discard()

    def confirm_leases(self) -> None:
        """To be called right before the request that makes the object appear."""
        Lease.confirm_all_over(self._store.canonical(self._url))

    @abc.abstractmethod
    def send(self, data: memoryview) -> None: ...

    @abc.abstractmethod
    def finish(self) -> None: ...

    @abc.abstractmethod
    def discard(self) -> None: ...


class _DeferredFileUpload(Upload):
    def __init__(self, store: Store, url: str, size: int) -> None:
        super().__init__(store, url)
        self._file = store.open_deferred(store.canonical(url), size)

    def send(self, data: memoryview) -> None:
        for start in range(0, len(data), PART_BYTES):
            self._file.write(data[start : start + PART_BYTES].tobytes())

    def finish(self) -> None:
        self._file.close()
        self.confirm_leases()
        self._file.commit()

    def discard(self) -> None:
        try:
            self._file.discard()
        finally:
            # Otherwise the file would upload its buffer when it is collected.
            with contextlib.suppress(AttributeError):
                self._file.closed = True


class PlainSlot:
    """fsspec has an exclusive create, but no conditional replacement: that is a look followed by a write."""

    def __init__(self, store: Store, url: str) -> None:
        self._store = store
        self._url = url

    def peek(self) -> tuple[bytes, object] | None:
        self._store.fs.invalidate_cache()
        try:
            contents = self._store.fs.cat_file(self._url)
        except FileNotFoundError:
            return None
        return contents, contents

    def swap(self, version: object, contents: bytes) -> object:
        if version is not None and self.peek() != (version, version):
            return None
        try:
            self._pipe(contents, "create" if version is None else "overwrite")
        except FileExistsError:
            return None
        return contents

    def clear(self) -> None:
        self._store.fs.rm_file(self._url)

    def _pipe(self, contents: bytes, mode: str) -> None:
        try:
            self._store.fs.pipe_file(self._url, contents, mode=mode)
        except FileNotFoundError:
            self._store.fs.makedirs(posixpath.dirname(self._url), exist_ok=True)
            self._store.fs.pipe_file(self._url, contents, mode=mode)

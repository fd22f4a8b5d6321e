"""Any other driver, through the interface that all of fsspec's have in common."""

from __future__ import annotations

import calendar
import contextlib
import datetime
import functools
import posixpath
import time
from collections.abc import Mapping
from typing import Any

from tensorkeep._stores._connections import connection
from tensorkeep._stores._lease import Sighting, Slot
from tensorkeep._stores._publishing import FileUpload, Publisher, in_folder, scratch_path
from tensorkeep._stores._store import NoBucketError, Status, Store, Upload, replaced_error

_VERSION_FIELDS = ("generation", "ETag", "etag", "sha", "xet_hash")
_TIME_FIELDS = ("LastModified", "last_modified", "mtime", "modify", "created")


def _seconds(when: object) -> float:
    if isinstance(when, datetime.datetime):
        return when.timestamp()
    if isinstance(when, str):
        # This is how FTP tells the time.
        with contextlib.suppress(ValueError):
            return calendar.timegm(time.strptime(when[:14], "%Y%m%d%H%M%S"))
    return when if isinstance(when, int | float) else 0.0


def _status_of(info: Mapping[str, Any]) -> Status:
    if info["type"] == "directory":
        return Status(is_folder=True)
    when = next((info[field] for field in _TIME_FIELDS if info.get(field)), 0.0)
    # A driver may give one time as a number in a listing and as a date in a look.
    by_time = f"{info['size']} {_seconds(when) or when} {info.get('unique', '')}"
    version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), by_time)
    # Azure quotes an ETag in a header, but not in a listing.
    return Status(False, info["size"], _seconds(when), str(version).strip('"'))


class FsspecStore(Store):
    # The driver holds each answer twice before it is copied.
    concurrency = 32

    def __init__(self, driver: Any, options: Mapping[str, Any], given_url: str) -> None:
        self._kinds = {ancestor.__name__ for ancestor in driver.__mro__}
        # Nothing tells whether a driver without an event loop can serve two threads.
        self._takes_turns = not driver.async_impl and "ArrowFSWrapper" not in self._kinds
        self._has_buckets = not self._kinds.isdisjoint({"GCSFileSystem", "AzureBlobFileSystem"})
        if self._takes_turns:
            self.concurrency = 2
        super().__init__(driver, options, given_url)

    @property
    def fs(self) -> Any:
        """A connection that has failed is replaced, also under a manager that lives for days."""
        return self.connect() if self._takes_turns else super().fs

    def connect(self) -> Any:
        return connection(self._driver, self._options) if self._takes_turns else super().connect()

    def path_of(self, url: str) -> str:
        """Not every method of every driver takes a URL."""
        return str(self.fs._strip_protocol(url))

    def statuses(self, folder: str) -> list[tuple[str, Status]] | None:
        """Only of these drivers is it known that a listing spells versions as a look at one object does."""
        return super().statuses(folder) if self._has_buckets or "MemoryFileSystem" in self._kinds else None

    def find_object(self, url: str) -> Status:
        self.fs.invalidate_cache()
        try:
            return _status_of(self.fs.info(self.path_of(url)))
        except FileNotFoundError:
            self._require_bucket()
            raise

    def list_objects(self, folder: str) -> Mapping[str, Status]:
        self.fs.invalidate_cache()
        path = self.path_of(folder)
        try:
            listed = {info["name"].strip("/"): info for info in self.fs.ls(path, detail=True)}
        except FileNotFoundError:
            self._require_bucket()
            raise
        return {posixpath.basename(name): _status_of(info) for name, info in listed.items() if name != path.strip("/")}

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        if "ArrowFSWrapper" in self._kinds:
            # Its `cat_file` ignores the range, or fails to seek to it, depending on the version of fsspec.
            with self.fs.open(self.path_of(url), "rb") as file:
                file.seek(offset)
                data = file.read(len(out))
        else:
            data = self.fs.cat_file(self.path_of(url), start=offset, end=offset + len(out))
        if self.find_object(url).version != version:
            raise replaced_error()
        if len(data) != len(out):
            raise OSError(f"{len(out)} bytes were asked for at offset {offset}, but {len(data)} came")
        out[:] = data

    def require_writable(self, url: str) -> None:
        self._publisher(url)

    def start_object(self, url: str, size: int) -> Upload:
        return FileUpload(self, url, self._publisher(url).open(self.path_of(self.canonical(url)), size))

    def copy_object(self, source: str, url: str) -> bool:
        # adlfs starts a copy without waiting for its end, and most other drivers download and upload.
        if self._kinds.isdisjoint({"GCSFileSystem", "MemoryFileSystem"}):
            return False
        try:
            self.fs.cp_file(self.path_of(source), self.path_of(url))
        except (NotImplementedError, PermissionError):
            return False
        return True

    def remove_object(self, url: str) -> None:
        try:
            self.fs.rm_file(self.path_of(url))
        except Exception:
            # Drivers differ in what they raise for a missing file. This raises FileNotFoundError for one.
            self.find_object(url)
            raise

    def lock_object(self, url: str) -> Slot:
        return _PlainSlot(self, url)

    def _publisher(self, url: str) -> Publisher:
        new_instance = functools.partial(self._driver, **self._options, skip_instance_cache=True)
        return Publisher(self.fs, new_instance, self._kinds, self.path_of(self.canonical(url)))

    def _require_bucket(self) -> None:
        if self._has_buckets and self._missing_bucket:
            raise NoBucketError(self._missing_bucket)

    @functools.cached_property
    def _missing_bucket(self) -> str:
        bucket = self.path_of(self._given_url).strip("/").partition("/")[0]
        try:
            self.fs.info(bucket)
        except FileNotFoundError:
            return bucket
        except Exception:
            # Keys that may not ask about a bucket are refused only by one that exists.
            pass
        return ""


class _PlainSlot(Slot):
    """fsspec has no conditional replacement, and not every driver creates a file exclusively."""

    def __init__(self, store: FsspecStore, url: str) -> None:
        self._store = store
        self._url = url
        self._path = store.path_of(url)

    def peek(self) -> Sighting | None:
        self._store.fs.invalidate_cache()
        try:
            contents = self._store.fs.cat_file(self._path)
        except FileNotFoundError:
            return None
        return Sighting(contents, contents)

    def age(self) -> float:
        """The store's clock shows only in the time of a file that is written now."""
        clock, fs = scratch_path(self._path), self._store.fs
        with contextlib.suppress(OSError):
            try:
                fs.pipe_file(clock, b"")
                fs.invalidate_cache()
                now = _status_of(fs.info(clock)).modified
            finally:
                fs.rm_file(clock)
            # A renewal since `peek` only makes the lease seem younger.
            written = self._store.find_object(self._url).modified
            return now - written if written else 0.0
        return 0.0

    def swap(self, version: object, contents: bytes) -> object:
        try:
            self._pipe(contents, "create" if version is None else "overwrite")
        except FileExistsError:
            return None
        return contents

    def clear(self) -> None:
        self._store.fs.rm_file(self._path)

    def _pipe(self, contents: bytes, mode: str) -> None:
        in_folder(self._store.fs, self._path, lambda: self._store.fs.pipe_file(self._path, contents, mode=mode))

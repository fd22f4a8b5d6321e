"""The engine's storage interface, as far as it is the same for all drivers."""

from __future__ import annotations

import abc
import contextlib
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorkeep._stores._lease import Lease, Slot
from tensorkeep._stores._messages import explained

# Each of S3, Google Cloud Storage and Azure takes at least this many parts.
MOST_PARTS = 10_000


class Status(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: float = 0.0
    version: str = ""


class NoBucketError(FileNotFoundError):
    """Unlike a missing folder, a missing bucket does not count as empty: no save would make it."""

    def __init__(self, bucket: str) -> None:
        super().__init__(f"the bucket {bucket!r} does not exist")


def replaced_error() -> FileNotFoundError:
    return FileNotFoundError("it was replaced or removed after it was opened")


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except NoBucketError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        pass


class Store(abc.ABC):
    """What `url_storage.cc` calls, from any thread. Subclasses supply the methods named after objects."""

    # The most bytes to ask for in one read, and how many reads to keep in flight.
    request_bytes = 8 << 20
    concurrency = 96

    def __init__(self, driver: Any, options: Mapping[str, Any], given_url: str) -> None:
        self._driver = driver
        self._given_url = given_url
        # Other drivers pass what they do not know on to their client library. Their caches are cleared instead.
        self._options = {**options, "use_listings_cache": False} if driver.async_impl else dict(options)
        # By process, since a driver's connections and event loop do not survive `fork`. The parent's stays referenced:
        # finalising it in the child would close connections that the parent still uses.
        self._instances = {os.getpid(): self.connect()}

    @property
    def fs(self) -> Any:
        if os.getpid() not in self._instances:
            self._instances[os.getpid()] = self.connect()
        return self._instances[os.getpid()]

    def explained(self, url: str, action: str) -> contextlib.AbstractContextManager[None]:
        return explained(url, action, self._options)

    def canonical(self, url: str) -> str:
        """Keys are literal, but people mean the same by `run//ckpt` and `run/./ckpt` as they do on a disk."""
        scheme, _, rest = url.partition("://")
        authority, _, path = rest.partition("/")
        return f"{scheme.lower()}://{authority}{posixpath.normpath('/' + path.lstrip('/')).rstrip('/')}"

    def status(self, url: str) -> Status | None:
        with self.explained(url, "look it up"), _unless_missing():
            return self.find_object(self.canonical(url))
        return None

    def entries(self, folder: str) -> Mapping[str, Status | None]:
        """The names in `folder`, each with what `status` would say of it, if the listing tells that."""
        with self.explained(folder, "list it"), _unless_missing():
            return self.list_objects(self.canonical(folder))
        return {}

    def names(self, folder: str) -> list[str]:
        return sorted(self.entries(folder))

    def statuses(self, folder: str) -> list[tuple[str, Status]] | None:
        """All of `entries`, or None if the listing does not tell the status of each."""
        entries = self.entries(folder)
        known = [(name, status) for name, status in entries.items() if status is not None]
        return known if len(known) == len(entries) else None

    def read(self, url: str, version: str, offset: int, out: memoryview) -> None:
        """Fills `out`, which lies within the object as it was at `version`. No view of `out` may outlive the call."""
        with self.explained(url, "read it"):
            self.read_object(self.canonical(url), version, offset, out)

    def create(self, url: str, size: int) -> Upload:
        with self.explained(url, "create it"):
            self.require_writable(self.canonical(url))
            return self.start_object(url, size)

    def copy(self, source: str, url: str) -> bool:
        """Copies an object without its bytes leaving the store. A store that cannot makes nothing and says False."""
        with self.explained(source, "copy it"):
            self.require_writable(self.canonical(url))
            Lease.confirm_all_over(self.canonical(url))
            return self.copy_object(self.canonical(source), self.canonical(url))

    def remove(self, url: str) -> None:
        with self.explained(url, "remove it"), contextlib.suppress(FileNotFoundError):
            Lease.confirm_all_over(self.canonical(url))
            self.remove_object(self.canonical(url))

    def try_lock(self, url: str, may_wait: bool) -> Lease | None:
        with self.explained(url, "lock it"):
            self.require_writable(self.canonical(url))
            lease = Lease(self.lock_object(self.canonical(url)), self.canonical(url))
            return lease if lease.acquire(may_wait) else None

    def is_locked(self, url: str) -> bool:
        with self.explained(url, "look it up"):
            return Lease(self.lock_object(self.canonical(url)), self.canonical(url)).is_taken()

    def connect(self) -> Any:
        """The driver's instance for this process."""
        return self._driver(**self._options)

    def copy_object(self, source: str, url: str) -> bool:
        return False

    @abc.abstractmethod
    def require_writable(self, url: str) -> None:
        """Raises NotImplementedError, with every file as it was, unless an object can appear at `url` in one step."""

    @abc.abstractmethod
    def find_object(self, url: str) -> Status: ...

    @abc.abstractmethod
    def list_objects(self, folder: str) -> Mapping[str, Status | None]: ...

    @abc.abstractmethod
    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None: ...

    @abc.abstractmethod
    def start_object(self, url: str, size: int) -> Upload: ...

    @abc.abstractmethod
    def remove_object(self, url: str) -> None: ...

    @abc.abstractmethod
    def lock_object(self, url: str) -> Slot: ...


class ReadOnlyStore(Store):
    # What to call it in a message.
    kind: str

    def is_locked(self, url: str) -> bool:
        return self.status(url) is not None

    def _refuse(self, url: str, size: int = 0) -> Any:
        raise NotImplementedError(f"{self.kind} is only read from")

    require_writable = start_object = remove_object = lock_object = _refuse


class Upload(abc.ABC):
    """An object on its way to a store."""

    def __init__(self, store: Store, url: str) -> None:
        self._store = store
        self._url = url
        self._process = os.getpid()
        # After `close`, the object's version, if the store has told it.
        self.version = ""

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

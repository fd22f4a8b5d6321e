"""Repositories of the Hugging Face Hub, which are only read from."""

from __future__ import annotations

import contextlib
import posixpath
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import EntryNotFoundError

from tensorkeep._stores._store import ReadOnlyStore, Status, replaced_error


class HubStore(ReadOnlyStore):
    """Sees each branch at the commit that it had when it was first asked about.

    A commit never changes, so the driver keeps its listings, and only downloads go to the Hub again.
    """

    kind = "a repository of the Hub"
    # The Hub limits the number of requests, and the driver holds each answer twice.
    request_bytes = 16 << 20
    concurrency = 16

    def __init__(self, driver: Any, options: Mapping[str, Any], given_url: str) -> None:
        super().__init__(driver, options, given_url)
        self._pinning = threading.Lock()
        # By the kind of repository, its name and the revision that was asked for.
        self._commits: dict[tuple[str, str, str], str] = {}

    def connect(self) -> Any:
        # A shared instance would remember that a repository or a branch was missing.
        return self._driver(**self._options, skip_instance_cache=True)

    def find_object(self, url: str) -> Status:
        with _missing_as_for_files(url):
            return _status_of(self.fs.info(self._pinned(url)))

    def list_objects(self, folder: str) -> Mapping[str, Status]:
        path = self._pinned(folder)
        with _missing_as_for_files(folder):
            listed = self.fs.ls(path, detail=True)
        return {posixpath.basename(info["name"]): _status_of(info) for info in listed if info["name"] != path}

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        if self.find_object(url).version != version:
            raise replaced_error()
        done = 0
        with self.fs.open(self._pinned(url), "rb", cache_type="none") as file:
            file.seek(offset)
            while done < len(out):
                data = file.read(len(out) - done)
                if not 0 < len(data) <= len(out) - done:
                    raise OSError(
                        f"{len(out) - done} bytes were asked for at offset {offset + done}, but {len(data)} came"
                    )
                out[done : done + len(data)] = data
                done += len(data)

    def _pinned(self, url: str) -> str:
        """The driver's path for `url`, with a commit in the place of any branch or tag."""
        try:
            found = self.fs.resolve_path(url)
        except (ValueError, NotImplementedError):
            # It names an owner, or is no name of the Hub's at all.
            raise FileNotFoundError(url) from None
        key = (found.repo_type, found.repo_id, found.revision)
        with self._pinning:
            if key not in self._commits:
                api = HfApi(endpoint=self.fs.endpoint, token=self.fs.token)
                self._commits[key] = api.repo_info(found.repo_id, repo_type=key[0], revision=found.revision).sha or ""
        kind = "" if found.repo_type == "model" else f"{found.repo_type}s/"
        return f"{kind}{found.repo_id}@{self._commits[key]}/{found.path_in_repo}".rstrip("/")


@contextlib.contextmanager
def _missing_as_for_files(url: str) -> Iterator[None]:
    """Older drivers let the Hub's own error through where a folder's parent is missing too."""
    try:
        yield
    except EntryNotFoundError:
        raise FileNotFoundError(url) from None


def _status_of(info: Mapping[str, Any]) -> Status:
    return Status(is_folder=True) if info["type"] == "directory" else Status(False, info["size"], 0.0, info["blob_id"])

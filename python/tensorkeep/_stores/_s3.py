"""S3, through the client that s3fs has set up. Unlike fsspec, it offers conditions and parallel uploads."""

from __future__ import annotations

import contextlib
import functools
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from tensorkeep._stores._lease import Slot
from tensorkeep._stores._ranges import Answer, download
from tensorkeep._stores._s3_client import CONFLICT_CODES, S3Client, code_of, version_of
from tensorkeep._stores._s3_slot import S3Slot
from tensorkeep._stores._s3_upload import S3Upload, copy_inside
from tensorkeep._stores._store import NoBucketError, Status, Upload, replaced_error

_VERSION_MARK = "?versionId="
_CLIENT_DEFAULTS = {
    # More than all transfers take together, so that a lease's renewal never queues behind them.
    "max_pool_connections": 256,
    # s3fs allows 15 seconds, in which a slow link does not drain the parts that wait in its sockets.
    "read_timeout": 60,
    # s3fs allows 5 seconds, which the event loop of a busy machine can spend on the checksums of the first parts.
    "connect_timeout": 20,
}


def _status_of(answer: Mapping[str, Any], size_field: str) -> Status:
    """A listing tells the time more finely than a look at one object does, and the two must agree."""
    modified = int(answer["LastModified"].timestamp()) if "LastModified" in answer else 0
    return Status(False, answer[size_field], modified, version_of(answer))


class S3Store(S3Client):
    def connect(self) -> Any:
        client = _CLIENT_DEFAULTS | (self._options.get("config_kwargs") or {})
        return self._driver(**self._options | {"config_kwargs": client})

    def canonical(self, url: str) -> str:
        if "@" in url.partition("://")[2].partition("/")[0]:
            raise NotImplementedError("keys cannot be part of an S3 URL; put them in the environment")
        path, mark, version = url.partition(_VERSION_MARK)
        return super().canonical(path) + mark + urllib.parse.unquote(version)

    def require_writable(self, url: str) -> None:
        if _VERSION_MARK in url:
            raise NotImplementedError("a version of an object cannot be changed; leave out the versionId")

    def find_object(self, url: str) -> Status:
        if self._is_beside_given_url(url):
            raise FileNotFoundError(url)
        if not (key := self.fs.split_path(url)[1]):
            # This raises if there is no such bucket.
            self._first_names(url, "")
            return Status(is_folder=True)
        try:
            return _status_of(self.call("head_object", url), "ContentLength")
        except FileNotFoundError:
            # The answer to HEAD has no body, so only a listing tells that the bucket is missing.
            is_folder = _VERSION_MARK not in url and bool(self._first_names(url, key + "/"))
        except PermissionError as refusal:
            is_folder = self._is_folder_despite(refusal, url)
        if not is_folder:
            raise FileNotFoundError(url)
        return Status(is_folder=True)

    def list_objects(self, folder: str) -> Mapping[str, Status | None]:
        if _VERSION_MARK in folder or self._is_beside_given_url(folder):
            return {}
        key = self.fs.split_path(folder)[1]
        prefix = key + "/" if key else ""
        entries: dict[str, Status | None] = {}
        for page in self._pages(folder, prefix):
            for inner in page.get("CommonPrefixes", []):
                entries.setdefault(inner["Prefix"].removeprefix(prefix).rstrip("/"), Status(is_folder=True))
            for item in page.get("Contents", []):
                status = _status_of(item, "Size")
                entries[item["Key"].removeprefix(prefix)] = status if status.version else None
        # Some tools mark a folder with an empty object of its name.
        return {name: status for name, status in entries.items() if name and "/" not in name}

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        # Some servers would hold the condition against the latest version, whichever is asked for.
        condition = {"IfMatch": version} if version and _VERSION_MARK not in url else {}

        async def request(wanted: str) -> Answer:
            try:
                answer = await self.request("get_object", url, Range=wanted, **condition)
            except OSError as error:
                if code_of(error) in (*CONFLICT_CODES, "InvalidRange"):
                    raise replaced_error() from error
                raise
            # A server may ignore the condition.
            if version_of(answer) not in (version, ""):
                answer["Body"].close()
                raise replaced_error()
            return Answer(answer.get("ContentRange"), answer["Body"].read, answer["Body"].close)

        download(self.fs.loop, request, offset, out)

    def start_object(self, url: str, size: int) -> Upload:
        return S3Upload(self, url, size)

    def copy_object(self, source: str, url: str) -> bool:
        return copy_inside(self, source, url)

    def remove_object(self, url: str) -> None:
        self.require_writable(url)
        self.call("delete_object", url)

    def lock_object(self, url: str) -> Slot:
        return S3Slot(self, url)

    def _is_beside_given_url(self, url: str) -> bool:
        """Whether the engine, in adding an ending such as `.index`, has changed the name of a bucket or a version."""
        given = self.canonical(self._given_url)
        if _VERSION_MARK in url:
            return _VERSION_MARK in given and url != given
        bucket, key, _ = self.fs.split_path(url)
        return not key and bucket != self.fs.split_path(given)[0]

    def _pages(self, url: str, prefix: str, **limit: int) -> Iterator[Mapping[str, Any]]:
        onward: dict[str, str] = {}
        while True:
            try:
                page = self.call("list_objects_v2", url, Prefix=prefix, Delimiter="/", **onward, **limit)
            except FileNotFoundError as error:
                # A state file may still name the bucket that its run was copied from.
                bucket = self.fs.split_path(url)[0]
                if code_of(error) == "NoSuchBucket" and bucket == self.fs.split_path(self._given_url)[0]:
                    raise NoBucketError(bucket) from error
                raise
            yield page
            if not page.get("IsTruncated"):
                return
            onward = {"ContinuationToken": page["NextContinuationToken"]}

    def _first_names(self, url: str, prefix: str) -> list[str] | None:
        """A list of the first name that starts with `prefix`, if any does. None if the keys may not list it."""
        try:
            page = next(self._pages(url, prefix, MaxKeys=1))
        except PermissionError as error:
            # Other codes say that the keys themselves are wrong.
            if code_of(error) != "AccessDenied":
                raise
            return None
        return [item["Key"] for item in page.get("Contents", [])] + [
            inner["Prefix"] for inner in page.get("CommonPrefixes", [])
        ]

    def _is_folder_despite(self, refusal: PermissionError, url: str) -> bool:
        """Whether a name for which S3 answered 403 is a folder, or else missing. If it may be neither, this raises.

        S3 answers so for an object that the keys may not read, but also for a missing one unless they may list the
        whole bucket, and for every name outside the prefix that they are limited to. A listing settles it. Without
        one, the name counts as missing only if the keys do open what the caller asked for.
        """
        key = self.fs.split_path(url)[1]
        if (names := self._first_names(url, key)) is not None:
            if key in names:
                raise refusal
            return bool(self._first_names(url, key + "/"))
        if (inside := self._first_names(url, key + "/")) is not None:
            return bool(inside)
        if self._open_ending is None:
            raise PermissionError("access is denied; keys that may not list are told so of a missing object too")
        return url == self.canonical(self._given_url) and self._open_ending.startswith("/")

    @functools.cached_property
    def _open_ending(self) -> str | None:
        """What must be added to the given URL to name something that the keys open, or None if nothing will do."""
        given = self.canonical(self._given_url)
        key = self.fs.split_path(given)[1]
        endings = ("",) if _VERSION_MARK in given else ("", ".index", "/checkpoint", "/saved_model.pb")
        for ending in endings:
            if key or ending.startswith("/"):
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    self.call("head_object", given + ending)
                    return ending
        return "/" if key and self._first_names(given, key + "/") is not None else None

"""A lease's object on S3."""

from __future__ import annotations

import email.utils
import weakref
from typing import Any

from fsspec.asyn import sync

from tensorkeep._errors import warn
from tensorkeep._stores._lease import Sighting, Slot
from tensorkeep._stores._s3_client import CONFLICT_CODES, UNSUPPORTED_CODES, S3Client, code_of

# For each client, whether each bucket that was tried honours the conditions of a write.
_honours_conditions: weakref.WeakKeyDictionary[Any, dict[str, bool]] = weakref.WeakKeyDictionary()


class S3Slot(Slot):
    """Swaps in one step, by a conditional write, where the server has shown that it refuses one that must fail."""

    def __init__(self, store: S3Client, url: str) -> None:
        self._store = store
        self._url = url
        self._bucket = store.fs.split_path(url)[0]
        self._buckets = _honours_conditions.setdefault(store.fs.s3, {})
        self._age = 0.0

    @property
    def is_atomic(self) -> bool:
        return self._buckets.get(self._bucket, False)

    def peek(self) -> Sighting | None:
        try:
            found: Sighting = sync(self._store.fs.loop, self._fetch)
        except FileNotFoundError:
            return None
        except PermissionError:
            # Keys that may not list the whole bucket are told so of a missing object too.
            try:
                self._store.find_object(self._url)
            except FileNotFoundError:
                return None
            found = sync(self._store.fs.loop, self._fetch)
        return found

    def age(self) -> float:
        return self._age

    def swap(self, version: object, contents: bytes) -> object:
        if self._buckets.get(self._bucket) is not False:
            try:
                return self._put(contents, **{"IfNoneMatch": "*"} if version is None else {"IfMatch": version})
            except NotImplementedError:
                self._distrust()
            found = self.peek()
            if (found.version if found else None) != version:
                return None
        return self._put(contents)

    def clear(self) -> None:
        self._store.call("delete_object", self._url)

    def learn_conditions(self, version: object, contents: bytes) -> object:
        """A server, a proxy or an old client may drop either condition in silence."""
        if self._bucket in self._buckets:
            return version
        for impossible in ({"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'}):
            try:
                written = self._put(contents, **impossible)
            except NotImplementedError:
                written = version
            if written is not None:
                self._distrust()
                return written
        self._buckets[self._bucket] = True
        return version

    async def _fetch(self) -> Sighting:
        answer = await self._store.request("get_object", self._url)
        now = email.utils.parsedate_tz(answer["ResponseMetadata"]["HTTPHeaders"].get("date"))
        is_dated = now and "LastModified" in answer
        self._age = email.utils.mktime_tz(now) - answer["LastModified"].timestamp() if now and is_dated else 0.0
        async with answer["Body"]:
            return Sighting(await answer["Body"].read(), answer["ETag"])

    def _put(self, contents: bytes, **condition: object) -> object:
        """The new version, or None if the condition failed."""
        try:
            return self._store.put(self._url, contents, **condition)["ETag"]
        except OSError as error:
            if condition and code_of(error) in UNSUPPORTED_CODES:
                raise NotImplementedError from error
            if condition and code_of(error) in CONFLICT_CODES:
                return None
            raise

    def _distrust(self) -> None:
        self._buckets[self._bucket] = False
        warn(
            f"s3://{self._bucket}: the server, or a botocore older than 1.36, does not honour conditional writes; "
            "leases are checked before they are written instead, so two saves that start together may both get one"
        )

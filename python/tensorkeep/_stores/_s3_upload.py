"""Objects on their way to S3, from this process or from another key, in parts that travel side by side."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import io
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from fsspec.asyn import sync

from tensorkeep._stores._lease import Lease
from tensorkeep._stores._ranges import range_header
from tensorkeep._stores._s3_client import UNSUPPORTED_CODES, S3Client, code_of, version_of
from tensorkeep._stores._store import MOST_PARTS, Upload

# The least that S3 takes. A connection carries only so much, so the smallest parts make the fastest upload.
PART_BYTES = 5 << 20
# What the parts in flight may take together, in all of a process's uploads. Over TLS, each needs up to 2 MiB more.
BYTES_IN_FLIGHT = 112 * PART_BYTES
_LARGEST_PART_BYTES = 5 << 30
# Up to this size, one request copies an object sooner than parts do.
_COPIED_PART_BYTES = 128 << 20


def part_bytes(size: int, parts_so_far: int) -> int:
    """The size of the next part of an object of `size` bytes, or of unknown size if that is 0.

    Parts are equal where the size is known, as some stores demand. Otherwise they double after every twelfth of the
    number allowed.
    """
    wanted = -(-size // MOST_PARTS) if size else PART_BYTES << parts_so_far // (MOST_PARTS // 12)
    return min(max(wanted, PART_BYTES), _LARGEST_PART_BYTES)


class _Budget:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._taken = 0

    def take(self, size: int) -> None:
        """A part that exceeds the whole budget travels alone."""
        with self._changed:
            self._changed.wait_for(lambda: self._taken == 0 or self._taken + size <= BYTES_IN_FLIGHT)
            self._taken += size

    def give_back(self, size: int) -> None:
        with self._changed:
            self._taken -= size
            self._changed.notify_all()


_budget = _Budget()
os.register_at_fork(after_in_child=_budget.reset)


class _Multipart:
    """One multipart upload. Its methods are called one at a time."""

    def __init__(self, store: S3Client, url: str) -> None:
        self._store = store
        self._url = url
        self._parts: list[concurrent.futures.Future[dict[str, Any]]] = []
        self._failure: BaseException | None = None
        self._abort_earlier_uploads()
        self._id = store.call("create_multipart_upload", url)["UploadId"]
        # An upload that was begun with an algorithm must be completed with each part's checksum, and any other without.
        algorithm = store.fs.s3_additional_kwargs.get("ChecksumAlgorithm")
        self._part_fields = ["ETag", f"Checksum{algorithm.upper()}"] if algorithm else ["ETag"]

    def __len__(self) -> int:
        return len(self._parts)

    def add(self, body: io.BytesIO) -> None:
        """Sends `body` as the next part, once there is room for it, and closes it."""

        async def send(number: int) -> dict[str, Any]:
            # The client library holds on to a request until the next garbage collection.
            with body:
                return self._entry(number, await self._continue("upload_part", PartNumber=number, Body=body))

        size = body.tell()
        body.seek(0)
        self._start(size, send)

    def add_copy(self, **source: Any) -> None:
        async def send(number: int) -> dict[str, Any]:
            answer = await self._continue("upload_part_copy", PartNumber=number, **source)
            return self._entry(number, answer["CopyPartResult"])

        # It takes no memory, but a connection as any part does.
        self._start(PART_BYTES, send)

    def complete(self) -> str:
        parts = {"Parts": [part.result() for part in self._parts]}
        Lease.confirm_all_over(self._url)
        return version_of(sync(self._store.fs.loop, self._continue, "complete_multipart_upload", MultipartUpload=parts))

    def abort(self) -> None:
        # A part that arrives after the abort would be kept, and charged for.
        concurrent.futures.wait(self._parts)
        self._store.call("abort_multipart_upload", self._url, UploadId=self._id)

    def _start(self, size: int, send: Callable[[int], Coroutine[Any, Any, dict[str, Any]]]) -> None:
        def ended(part: concurrent.futures.Future[dict[str, Any]]) -> None:
            self._failure = self._failure or part.exception()
            _budget.give_back(size)

        if self._failure is not None:
            raise self._failure
        _budget.take(size)
        self._parts.append(asyncio.run_coroutine_threadsafe(send(len(self._parts) + 1), self._store.fs.loop))
        self._parts[-1].add_done_callback(ended)

    def _entry(self, number: int, answer: dict[str, Any]) -> dict[str, Any]:
        return {"PartNumber": number} | {field: answer[field] for field in self._part_fields if field in answer}

    def _abort_earlier_uploads(self) -> None:
        """Clears what a dead save left of this object, if the keys in use allow it."""
        Lease.confirm_all_over(self._url)
        key = self._store.fs.split_path(self._url)[1]
        with contextlib.suppress(OSError):
            for upload in self._store.call("list_multipart_uploads", self._url, Prefix=key).get("Uploads", []):
                if upload["Key"] == key:
                    self._store.call("abort_multipart_upload", self._url, UploadId=upload["UploadId"])

    async def _continue(self, method: str, **arguments: Any) -> Any:
        try:
            return await self._store.request(method, self._url, UploadId=self._id, **arguments)
        except FileNotFoundError as error:
            if code_of(error) == "NoSuchKey" and "CopySource" in arguments:
                raise
            raise OSError("the store has dropped the upload, perhaps for another save's") from error


class S3Upload(Upload):
    """One request if it fits in a part, and otherwise many parts at a time."""

    def __init__(self, store: S3Client, url: str, size: int) -> None:
        super().__init__(store, url)
        self._s3 = store
        self._target = store.canonical(url)
        self._size = size
        self._multipart: _Multipart | None = None
        self._buffer = io.BytesIO()

    def send(self, data: memoryview) -> None:
        done = 0
        while done < len(data):
            room = part_bytes(self._size, len(self._multipart or ())) - self._buffer.tell()
            if room == 0:
                self._send_buffer()
            else:
                done += self._buffer.write(data[done : done + room])

    def finish(self) -> None:
        if self._multipart is None:
            self.confirm_leases()
            self.version = version_of(self._s3.put(self._target, self._buffer.getvalue()))
        else:
            self._send_buffer()
            self.version = self._multipart.complete()

    def discard(self) -> None:
        if self._multipart is not None:
            self._multipart.abort()

    def _send_buffer(self) -> None:
        if self._multipart is None:
            self._multipart = _Multipart(self._s3, self._target)
        self._multipart.add(self._buffer)
        self._buffer = io.BytesIO()


def copy_inside(store: S3Client, source: str, url: str) -> bool:
    """As `Store.copy`."""
    found = store.find_object(source)
    bucket, key, _ = store.fs.split_path(source)
    origin = {"CopySource": {"Bucket": bucket, "Key": key}, "CopySourceIfMatch": found.version}
    try:
        if found.size <= _COPIED_PART_BYTES:
            Lease.confirm_all_over(url)
            store.call("copy_object", url, **origin)
        else:
            _copy_in_parts(_Multipart(store, url), origin, found.size)
    except OSError as error:
        # A key of the caller's own for encryption, which the source needs as well, makes the request invalid.
        if code_of(error) in (*UNSUPPORTED_CODES, "AccessDenied", "MethodNotAllowed", "InvalidRequest"):
            return False
        raise
    return True


def _copy_in_parts(multipart: _Multipart, origin: dict[str, Any], size: int) -> None:
    step = max(_COPIED_PART_BYTES, part_bytes(size, 0))
    try:
        for start in range(0, size, step):
            multipart.add_copy(CopySourceRange=range_header(start, min(step, size - start)), **origin)
        multipart.complete()
    except BaseException:
        with contextlib.suppress(Exception):
            multipart.abort()
        raise

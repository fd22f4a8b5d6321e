"""S3, where s3fs offers more than fsspec's common interface: conditional requests and parallel uploads."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from typing import Any

from fsspec.asyn import sync

from tensorkeep._stores._lease import Slot
from tensorkeep._stores._ranges import Answer, download, range_header
from tensorkeep._stores._store import MOST_PARTS, PART_BYTES, PlainSlot, Store, Upload, replaced_error

_PARTS_IN_FLIGHT = 4
_LARGEST_PART_BYTES = 5 << 30
_CONFLICT_CODES = ("PreconditionFailed", "412", "ConditionalRequestConflict", "NoSuchKey")


def _code_of(error: BaseException) -> str:
    """S3's name for the failure that s3fs raised as `error`."""
    response = getattr(error.__cause__, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def part_bytes(size: int, parts_so_far: int) -> int:
    """The size of the next part of an object of `size` bytes, or of unknown size if that is 0.

    Parts are equal where the size is known, as some stores demand. Otherwise they double after every tenth of the
    number allowed.
    """
    wanted = -(-size // MOST_PARTS) if size else PART_BYTES << parts_so_far // (MOST_PARTS // 10)
    return min(max(wanted, PART_BYTES), _LARGEST_PART_BYTES)


class S3Store(Store):
    def canonical(self, url: str) -> str:
        if "@" in url.partition("://")[2].partition("/")[0]:
            raise NotImplementedError("keys cannot be part of an S3 URL; put them in the environment")
        return super().canonical(url)

    async def request(self, method: str, url: str, **arguments: Any) -> Any:
        """One S3 call, with s3fs's retries and the caller's `s3_additional_kwargs`. Unused arguments are dropped."""
        bucket, key, version = self.fs.split_path(url)
        if version:
            arguments["VersionId"] = version
        return await self.fs._call_s3(method, Bucket=bucket, Key=key, **arguments)

    def call(self, method: str, url: str, **arguments: Any) -> Any:
        return sync(self.fs.loop, self.request, method, url, **arguments)

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        wanted = range_header(offset, len(out))

        async def request() -> Answer:
            try:
                answer = await self.request("get_object", url, Range=wanted, IfMatch=version)
            except OSError as error:
                if _code_of(error) in _CONFLICT_CODES:
                    raise replaced_error() from error
                raise
            return Answer(answer.get("ContentRange"), answer["Body"].read, answer["Body"].close)

        download(self.fs.loop, request, offset, out)

    def start_object(self, url: str, size: int) -> Upload:
        return _S3Upload(self, url, size)

    def lock_object(self, url: str) -> Slot:
        return _S3Slot(self, url)


class _S3Upload(Upload):
    """One request if it fits in a part, and otherwise a few parts at a time."""

    def __init__(self, store: S3Store, url: str, size: int) -> None:
        super().__init__(store, url)
        self._s3 = store
        self._target = store.canonical(url)
        self._size = size
        self._upload_id: str | None = None
        self._buffer = bytearray()
        self._parts: list[concurrent.futures.Future[dict[str, Any]]] = []

    def send(self, data: memoryview) -> None:
        done = 0
        while done < len(data):
            room = part_bytes(self._size, len(self._parts)) - len(self._buffer)
            if room == 0:
                self._start_part()
                continue
            self._buffer += data[done : done + room]
            done += room

    def finish(self) -> None:
        if self._upload_id is None:
            self.confirm_leases()
            self._s3.call("put_object", self._target, Body=self._buffer)
            return
        self._start_part()
        parts = [part.result() for part in self._parts]
        self.confirm_leases()
        sync(self._s3.fs.loop, self._continue_upload, "complete_multipart_upload", MultipartUpload={"Parts": parts})

    def discard(self) -> None:
        # A part that arrives after the abort would be kept, and charged for.
        concurrent.futures.wait(self._parts)
        if self._upload_id is not None:
            self._s3.call("abort_multipart_upload", self._target, UploadId=self._upload_id)

    def _start_part(self) -> None:
        if self._upload_id is None:
            self._abort_earlier_uploads()
            self._upload_id = self._s3.call("create_multipart_upload", self._target)["UploadId"]
        if len(self._parts) >= _PARTS_IN_FLIGHT:
            self._parts[-_PARTS_IN_FLIGHT].result()
        upload = self._upload_part(len(self._parts) + 1, self._buffer)
        self._parts.append(asyncio.run_coroutine_threadsafe(upload, self._s3.fs.loop))
        self._buffer = bytearray()

    def _abort_earlier_uploads(self) -> None:
        """Clears what a dead save left of this object, if the keys in use allow it."""
        self.confirm_leases()
        key = self._s3.fs.split_path(self._target)[1]
        with contextlib.suppress(OSError):
            for upload in self._s3.call("list_multipart_uploads", self._target, Prefix=key).get("Uploads", []):
                if upload["Key"] == key:
                    self._s3.call("abort_multipart_upload", self._target, UploadId=upload["UploadId"])

    async def _upload_part(self, number: int, body: bytearray) -> dict[str, Any]:
        answer = await self._continue_upload("upload_part", PartNumber=number, Body=body)
        # The client library holds on to a request until the next garbage collection.
        body.clear()
        return {"PartNumber": number} | {
            field: answer[field] for field in ("ETag", "ChecksumSHA256") if field in answer
        }

    async def _continue_upload(self, method: str, **arguments: Any) -> Any:
        try:
            return await self._s3.request(method, self._target, UploadId=self._upload_id, **arguments)
        except FileNotFoundError as error:
            raise OSError("the store has dropped the upload, perhaps for another save's") from error


class _S3Slot(PlainSlot):
    """Swaps in one step, by a conditional write."""

    def __init__(self, store: S3Store, url: str) -> None:
        super().__init__(store, url)
        self._s3 = store

    def peek(self) -> tuple[bytes, object] | None:
        async def fetch() -> tuple[bytes, object]:
            answer = await self._s3.request("get_object", self._url)
            async with answer["Body"]:
                return await answer["Body"].read(), answer["ETag"]

        try:
            found: tuple[bytes, object] = sync(self._s3.fs.loop, fetch)
        except FileNotFoundError:
            return None
        return found

    def swap(self, version: object, contents: bytes) -> object:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        try:
            return self._s3.call("put_object", self._url, Body=contents, **condition)["ETag"]
        except OSError as error:
            if _code_of(error) in _CONFLICT_CODES:
                return None
            if _code_of(error) not in ("NotImplemented", "501"):
                raise
        # A store without conditional writes gets a look followed by a write.
        found = self.peek()
        if (found[1] if found else None) != version:
            return None
        return self._s3.call("put_object", self._url, Body=contents)["ETag"]

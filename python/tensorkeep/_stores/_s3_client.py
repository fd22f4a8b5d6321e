"""Single requests to S3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fsspec.asyn import sync

from tensorkeep._stores._store import Store

CONFLICT_CODES = ("PreconditionFailed", "412", "ConditionalRequestConflict", "NoSuchKey")
UNSUPPORTED_CODES = ("NotImplemented", "501")


def code_of(error: BaseException) -> str:
    """S3's name for the failure that s3fs raised as `error`."""
    response = getattr(error.__cause__, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def version_of(answer: Mapping[str, Any]) -> str:
    """The ETag in quotes, which not every server puts in every answer."""
    return '"{}"'.format(answer["ETag"].strip('"')) if answer.get("ETag") else ""


class S3Client(Store):
    async def request(self, method: str, url: str, **arguments: Any) -> Any:
        """One S3 call, with s3fs's retries and the caller's `s3_additional_kwargs`. Unused arguments are dropped."""
        bucket, key, version = self.fs.split_path(url)
        if version:
            arguments["VersionId"] = version
        return await self.fs._call_s3(method, Bucket=bucket, Key=key, **self.fs.req_kw, **arguments)

    def call(self, method: str, url: str, **arguments: Any) -> Any:
        return sync(self.fs.loop, self.request, method, url, **arguments)

    def put(self, url: str, contents: bytes, **arguments: Any) -> Any:
        """Writes a small object. Given `bytes` or a file, botocore would spend a round trip on `100-continue`."""
        return self.call("put_object", url, Body=bytearray(contents), **arguments)

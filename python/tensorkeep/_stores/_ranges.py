"""Ranged downloads, which the S3 and HTTP drivers share."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fsspec.asyn import sync

_ATTEMPTS = 4
_PIECE_BYTES = 4 << 20


class Answer(NamedTuple):
    """A response whose body has yet to be read."""

    # None if the server knows no ranges, and sends the whole file.
    content_range: str | None
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], object]


class _BrokenOffError(OSError):
    pass


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def download(loop: Any, request: Callable[[], Awaitable[Answer]], offset: int, out: memoryview) -> None:
    """Fills `out` from the answer to `request`, and asks again if the body breaks off."""
    sync(loop, _download, request, offset, out)


async def _download(request: Callable[[], Awaitable[Answer]], offset: int, out: memoryview) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        answer = await request()
        try:
            return await _copy_body(answer, offset, out)
        except _BrokenOffError:
            if attempt == _ATTEMPTS:
                raise
        finally:
            answer.close()
        await asyncio.sleep(0.1 * attempt)


async def _copy_body(answer: Answer, offset: int, out: memoryview) -> None:
    """Copies each piece as it arrives, which spares joining them first."""
    if answer.content_range is not None and not answer.content_range.startswith(f"bytes {offset}-"):
        raise OSError(f"the server sent {answer.content_range} when asked for the bytes from {offset} on")
    position = -offset if answer.content_range is None else 0
    size = len(out)
    while position < size:
        try:
            piece = await answer.read(_PIECE_BYTES)
        except Exception as error:
            raise _BrokenOffError(f"the download broke off: {str(error) or type(error).__name__}") from error
        if not piece:
            raise _BrokenOffError(f"the download ended {size - position} bytes early")
        start, end = max(position, 0), min(position + len(piece), size)
        if start < end:
            out[start:end] = memoryview(piece)[start - position : end - position]
        position += len(piece)

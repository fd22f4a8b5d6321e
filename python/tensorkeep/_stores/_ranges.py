"""Ranged downloads, which the S3 and HTTP stores share."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fsspec.asyn import sync

# Answers in a row that may bring no new byte.
_ATTEMPTS = 4
_PIECE_BYTES = 4 << 20


class Answer(NamedTuple):
    """A response whose body has yet to be read."""

    # None if the server knows no ranges, and sends the whole file.
    content_range: str | None
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], object]


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def download(loop: Any, request: Callable[[str], Awaitable[Answer]], offset: int, out: memoryview) -> None:
    """Fills `out` from the answers to `request`, which is given the header `Range`.

    If an answer holds only a part of the range, or breaks off, the rest is asked for.
    """
    sync(loop, _Download(offset, out).run, request)


class _Download:
    def __init__(self, offset: int, out: memoryview) -> None:
        self._offset = offset
        self._out = out
        self._size = len(out)
        self._done = 0

    async def run(self, request: Callable[[str], Awaitable[Answer]]) -> None:
        failures = 0
        while (before := self._done) < self._size:
            answer = await request(range_header(self._offset + before, self._size - before))
            try:
                trouble = await self._copy_body(answer)
            finally:
                answer.close()
            failures = 0 if self._done > before else failures + 1
            if failures == _ATTEMPTS:
                raise OSError(trouble)
            await asyncio.sleep(0.1 * failures)

    def _start_of(self, answer: Answer) -> int:
        """Where the body starts in the file."""
        if answer.content_range is None:
            return 0
        wanted = self._offset + self._done
        stated = re.match(r"bytes (\d+)-", answer.content_range, re.IGNORECASE)
        if not stated or int(stated[1]) > wanted:
            raise OSError(f"the server sent {answer.content_range} when asked for the bytes from {wanted} on")
        return int(stated[1])

    async def _copy_body(self, answer: Answer) -> str:
        """Copies each piece as it arrives, which spares joining them first. If it stops early, it returns why."""
        position = self._start_of(answer) - self._offset
        while position < self._size:
            try:
                piece = await answer.read(_PIECE_BYTES)
            except Exception as error:
                return f"the download broke off: {str(error) or type(error).__name__}"
            if not piece:
                return f"the download ended {self._size - self._done} bytes early"
            if (end := min(position + len(piece), self._size)) > self._done:
                self._out[self._done : end] = memoryview(piece)[self._done - position : end - position]
                self._done = end
            position += len(piece)
        return ""

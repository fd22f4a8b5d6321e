"""Web servers, which are only read from."""

from __future__ import annotations

import asyncio
import email.utils
import itertools
import posixpath
import random
import string
import time
import urllib.parse
from collections.abc import Mapping
from typing import Any

import aiohttp
import yarl
from fsspec.asyn import sync

from tensorkeep._stores._ranges import Answer, download, range_header
from tensorkeep._stores._store import ReadOnlyStore, Status, replaced_error

_ATTEMPTS = 6
_FIRST_PAUSE_SECONDS = 0.1
# A server that asks for a longer pause is not tried again.
_LONGEST_PAUSE_SECONDS = 60
# The others from 500 up say that the server will never serve such a request.
_LASTING_FAILURES = (501, 505)


def _as_issued(text: str) -> str:
    """Escapes only what cannot stand in a request. A signature covers all the rest, just as it is spelled."""
    return urllib.parse.quote(text, safe=string.punctuation, errors="surrogateescape")


class _RequestAsIssued(aiohttp.ClientRequest):
    def __init__(self, method: str, url: yarl.URL, **arguments: Any) -> None:
        super().__init__(method, yarl.URL(_as_issued(str(url)), encoded=True), **arguments)


_SESSION_DEFAULTS = {
    "requote_redirect_url": False,
    "request_class": _RequestAsIssued,
    # aiohttp limits the time of a whole request, which many of them on a slow link would exceed.
    "timeout": aiohttp.ClientTimeout(sock_connect=30, sock_read=120),
}


def _version_of(response: Any) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))


def _time_in(text: str | None) -> float | None:
    date = email.utils.parsedate_tz(text)
    return email.utils.mktime_tz(date) if date else None


def _pause_asked_by(response: Any) -> float:
    """`Retry-After` holds a number of seconds or a date."""
    text = response.headers.get("Retry-After", "")
    if text.isdecimal():
        return float(text)
    return (_time_in(text) or 0) - (_time_in(response.headers.get("Date")) or time.time())


class HttpStore(ReadOnlyStore):
    """Makes its own requests on the driver's session: the driver calls every failure "not found", a dead server too."""

    kind = "a web server"

    def connect(self) -> Any:
        session = _SESSION_DEFAULTS | (self._options.get("client_kwargs") or {})
        return self._driver(**self._options | {"client_kwargs": session})

    def canonical(self, url: str) -> str:
        path, mark, query = url.partition("?")
        # The engine names a checkpoint's files by adding to the URL that it was given, and so to the end of its query.
        given_query = self._given_url.partition("?")[2]
        if "=" in given_query and query.startswith(given_query):
            path, query = path + query.removeprefix(given_query), given_query
        return super().canonical(path) + mark + query

    def statuses(self, folder: str) -> None:
        """A server may serve files that it does not list."""

    def find_object(self, url: str) -> Status:
        status: Status = sync(self.fs.loop, self._find, url)
        return status

    def list_objects(self, folder: str) -> Mapping[str, None]:
        """The links in the folder's index page, if the server makes one."""
        links = sync(self.fs.loop, self._links, folder + "/")
        return {urllib.parse.unquote(posixpath.basename(link.rstrip("/"))): None for link in links if "?" not in link}

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        async def request(wanted: str) -> Answer:
            response = await self._get(url, {"Range": wanted})
            if _version_of(response) != version or response.status == 416:
                response.release()
                raise replaced_error()
            content_range = response.headers.get("Content-Range", "no range") if response.status == 206 else None
            return Answer(content_range, response.content.read, response.release)

        download(self.fs.loop, request, offset, out)

    async def _links(self, folder: str) -> Any:
        # The driver reads the page, but neither waits for a busy server nor tells a missing page from a failure.
        (await self._get(folder, {})).release()
        return await self.fs._ls(folder, detail=False)

    async def _find(self, url: str) -> Status:
        # Not HEAD, which a signed link does not allow.
        response = await self._get(url, {"Range": range_header(0, 1), "Cache-Control": "no-cache"})
        response.release()
        if response.url.path.endswith("/"):
            return Status(is_folder=True)
        if response.status == 200:
            size = response.headers.get("Content-Length", "")
        else:
            size = response.headers.get("Content-Range", "/0").rpartition("/")[2]
        if not size.isdigit():
            raise OSError("the server does not say how long it is")
        return Status(False, int(size), _time_in(response.headers.get("Last-Modified")) or 0.0, _version_of(response))

    async def _get(self, url: str, headers: dict[str, str]) -> Any:
        response = await self._get_patiently(url, headers)
        # 416 is the answer for an empty file.
        if response.ok or response.status == 416:
            return response
        response.release()
        # A public bucket that may not be listed answers 403 for every name that it lacks.
        # So does any bucket for the names beside the one that a link was signed for.
        is_signed_link = "=" in url.partition("?")[2] and url == self.canonical(self._given_url)
        if response.status in (404, 410) or (response.status == 403 and not is_signed_link):
            raise FileNotFoundError(f"the server answered {response.status} {response.reason}")
        failure = PermissionError if response.status in (401, 403) else OSError
        raise failure(f"the server answered {response.status} {response.reason}")

    async def _get_patiently(self, url: str, headers: dict[str, str]) -> Any:
        """Asks again while the server says that it is busy or has failed, or drops the connection."""
        options = dict(self.fs.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        path, mark, query = url.partition("?")
        target = yarl.URL(f"{self.fs.encode_url(path)}{mark}{_as_issued(query)}", encoded=True)
        session = await self.fs.set_session()
        for attempt in itertools.count(1):
            # The requests that were refused together should not come back together.
            pause = _FIRST_PAUSE_SECONDS * 2**attempt * random.SystemRandom().uniform(0.5, 1)
            try:
                response = await session.get(target, **options)
            except aiohttp.ClientConnectionError as error:
                if attempt == _ATTEMPTS or isinstance(error, aiohttp.ClientConnectorError | asyncio.TimeoutError):
                    raise
            else:
                may_pass = response.status in (408, 429) or (
                    response.status >= 500 and response.status not in _LASTING_FAILURES
                )
                asked = _pause_asked_by(response) if may_pass else 0
                if not may_pass or attempt == _ATTEMPTS or asked > _LONGEST_PAUSE_SECONDS:
                    return response
                response.release()
                pause += max(asked, 0)
            await asyncio.sleep(pause)

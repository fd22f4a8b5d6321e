"""Web servers, which are only read from."""

from __future__ import annotations

import email.utils
import posixpath
import urllib.parse
from typing import Any, NoReturn

import aiohttp
from fsspec.asyn import sync

from tensorkeep._stores._ranges import Answer, download, range_header
from tensorkeep._stores._store import Status, Store, replaced_error


def _version_of(response: Any) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))


class HttpStore(Store):
    """Makes its own requests on the driver's session: the driver calls every failure "not found", a dead server too."""

    def canonical(self, url: str) -> str:
        path, mark, query = url.partition("?")
        # The engine names a checkpoint's files by adding to the URL that it was given, and so to the end of its query.
        given_query = self._given_url.partition("?")[2]
        if "=" in given_query and query.startswith(given_query):
            path, query = path + query.removeprefix(given_query), given_query
        return super().canonical(path) + mark + query

    def find_object(self, url: str) -> Status:
        status: Status = sync(self.fs.loop, self._find, url)
        return status

    def list_objects(self, folder: str) -> list[str]:
        """The links in the folder's index page, if the server makes one."""
        try:
            links = self.fs.ls(folder + "/", detail=False)
        except aiohttp.ClientResponseError as error:
            if error.status == 403:
                return []
            raise
        return [urllib.parse.unquote(posixpath.basename(link.rstrip("/"))) for link in links if "?" not in link]

    def read_object(self, url: str, version: str, offset: int, out: memoryview) -> None:
        headers = {"Range": range_header(offset, len(out))}

        async def request() -> Answer:
            response = await self._get(url, headers)
            if _version_of(response) != version:
                response.release()
                raise replaced_error()
            content_range = response.headers.get("Content-Range", "no range") if response.status == 206 else None
            return Answer(content_range, response.content.read, response.release)

        download(self.fs.loop, request, offset, out)

    def remove(self, url: str) -> None:
        with self.explained(url, "remove it"):
            self._refuse()

    def start_object(self, url: str, size: int) -> NoReturn:
        self._refuse()

    def lock_object(self, url: str) -> NoReturn:
        self._refuse()

    @staticmethod
    def _refuse() -> NoReturn:
        raise NotImplementedError("a web server is only read from")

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
        date = email.utils.parsedate_tz(response.headers.get("Last-Modified"))
        return Status(False, int(size), email.utils.mktime_tz(date) if date else 0.0, _version_of(response))

    async def _get(self, url: str, headers: dict[str, str]) -> Any:
        options = dict(self.fs.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        session = await self.fs.set_session()
        response = await session.get(self.fs.encode_url(url), **options)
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

"""A driver's exceptions, as the few that the extension knows, with no credential in their text."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping

_SECRET_NAME = re.compile("key|secret|token|pass|auth|cookie|credential|connection_string", re.IGNORECASE)
_CLOUD_VARIABLE = re.compile("AWS_|AZURE_|GOOGLE_|FSSPEC_")
# A client that refuses to send a header quotes it, whatever file or service its keys came from.
_QUOTED_CREDENTIAL = re.compile(r"(Credential=|Signature=|Bearer |Basic )[^,'\"]+")
# Hiding a shorter text would hide pieces of ordinary words.
_SHORTEST_SECRET = 4


def _secrets_in(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in(item, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif is_secret and isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, True)
    elif is_secret and isinstance(value, str):
        yield from value.split()


def _secrets_of_url(url: str) -> list[str]:
    authority = url.partition("://")[2].partition("/")[0]
    parts = [*authority.rpartition("@")[0].split(":"), url.partition("?")[2] if "=" in url else ""]
    return [*parts, *map(urllib.parse.unquote, parts)]


def _without_secrets(text: str, url: str, options: Mapping[str, object]) -> str:
    environment = {name: value for name, value in os.environ.items() if _CLOUD_VARIABLE.match(name)}
    secrets = {*_secrets_in(options), *_secrets_in(environment), *_secrets_of_url(url)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _QUOTED_CREDENTIAL.sub(r"\1***", text)


@contextlib.contextmanager
def explained(url: str, action: str, options: Mapping[str, object]) -> Iterator[None]:
    """Turns any failure into "`url`: cannot `action`: cause", as a FileNotFoundError, NotImplementedError or OSError.

    The engine removes the credentials from `url` itself, as it does in every message.
    """
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError) and cause.strip("/") in url:
            cause = "it does not exist"
        message = f"{url}: cannot {action}: {_without_secrets(cause, url, options)}"
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(message) from None
        if isinstance(error, NotImplementedError):
            raise NotImplementedError(message) from None
        raise OSError(errno.EACCES if isinstance(error, PermissionError) else errno.EIO, message) from None

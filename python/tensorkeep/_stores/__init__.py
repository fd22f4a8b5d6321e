"""URLs, through fsspec. The extension imports this package when it first meets one."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading

from tensorkeep._stores._messages import explained
from tensorkeep._stores._store import Store

# A child that was forked while another thread imports a driver would wait for ever for that thread's import locks.
# Drivers need `logging` and thread pools, whose locks `fork` takes too. Its hooks run in reverse, and one that is added
# while it waits runs only in part, so those modules come first.
_importing = threading.RLock()
os.register_at_fork(before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release)

_PACKAGES = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "hf": "huggingface_hub",
    "sftp": "paramiko",
    "http": "'fsspec[http]'",
    "https": "'fsspec[http]'",
}


def store_for(url: str) -> Store:
    """The store for `url`, set up as fsspec's configuration says now."""
    scheme = url.partition("://")[0].lower()
    try:
        with _importing:
            import fsspec

            driver = fsspec.get_filesystem_class(scheme)
            store_type = _store_type(driver, url)
    except ImportError as error:
        missing = "fsspec" if error.name == "fsspec" else None
        package = _PACKAGES.get(scheme, missing)
        advice = f"run `pip install {package}`" if package else str(error)
        raise NotImplementedError(f"{url}: the driver for {scheme}:// is not installed; {advice}") from None
    except ValueError:
        raise NotImplementedError(f"{url}: fsspec knows no driver for {scheme}://") from None
    options = fsspec.config.apply_config(driver, driver._get_kwargs_from_urls(url))
    with explained(url, "use it", options):
        return store_type(driver, options, url)


def _store_type(driver: type, url: str) -> type[Store]:
    ancestors = {ancestor.__name__ for ancestor in driver.__mro__}
    if "S3FileSystem" in ancestors:
        from tensorkeep._stores._s3 import S3Store

        return S3Store
    if "HTTPFileSystem" in ancestors:
        from tensorkeep._stores._http import HttpStore

        return HttpStore
    # The Hub's buckets, unlike its repositories, have no commits.
    if "HfFileSystem" in ancestors and not url.partition("://")[2].startswith("buckets/"):
        from tensorkeep._stores._hub import HubStore

        return HubStore
    from tensorkeep._stores._fsspec import FsspecStore

    return FsspecStore

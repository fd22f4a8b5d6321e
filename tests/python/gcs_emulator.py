"""An emulator of Google Cloud Storage on loopback, for the real gcsfs driver to talk to."""

import contextlib
import os
from unittest import mock

from s3_server import free_ports


@contextlib.contextmanager
def gcs_emulator(bucket):
    """Runs it, with gcsfs set up to look for no credentials and to reach no other host."""
    import fsspec
    from gcp_storage_emulator.server import create_server

    port = free_ports(1)[0]
    endpoint = f"http://127.0.0.1:{port}"
    environment = {
        "STORAGE_EMULATOR_HOST": endpoint,
        # These features ask about each bucket over gRPC, which the emulator does not speak.
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    options = {"token": "anon", "project": "dummy", "endpoint_url": endpoint}
    with mock.patch.dict(os.environ, environment), mock.patch.dict(fsspec.config.conf, gs=options, gcs=options):
        import gcsfs

        assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem, "gcsfs was imported before it was set up"
        server = create_server("127.0.0.1", port, in_memory=True, default_bucket=bucket)
        server.start()
        try:
            yield
        finally:
            server.stop()

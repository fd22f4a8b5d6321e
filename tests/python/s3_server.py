"""A real S3 server for tests and benchmarks: SeaweedFS on loopback, with dummy keys."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
BUCKET = "checkpoints"

_PARTS = ("master", "volume", "filer", "s3")
_PORT_OPTIONS = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    """Keeps its objects in `folder`, also from one `start` to the next."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._ports = dict(zip(_PORT_OPTIONS, free_ports(len(_PORT_OPTIONS)), strict=True))
        self._process = None
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"

    @contextlib.contextmanager
    def in_use(self):
        """Runs the server, with this process and its children set up to use it."""
        import fsspec
        import s3fs

        others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
        with (
            mock.patch.dict(os.environ, others | self._environment(), clear=True),
            mock.patch.dict(fsspec.config.conf, clear=True),
        ):
            s3fs.S3FileSystem.clear_instance_cache()
            self.start()
            try:
                yield self
            finally:
                self.kill()

    def _environment(self):
        """Variables that lead an S3 client here, and keep it from the user's own keys and from any other host."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "FSSPEC_CONFIG_DIR": str(self._folder / "no-configuration"),
            "NO_PROXY": "127.0.0.1,localhost",
            "no_proxy": "127.0.0.1,localhost",
        }

    def client(self):
        """An s3fs file system that has nothing to do with tensorkeep's."""
        import s3fs

        return s3fs.S3FileSystem(
            endpoint_url=self.endpoint,
            key=ACCESS_KEY,
            secret=SECRET_KEY,
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
            skip_instance_cache=True,
        )

    def start(self):
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.socket",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.socket",
            "s3.port.iceberg": 0,
        }
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                ["weed", "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder)},
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until(self._answers)
            self._wait_until(self._stores_objects)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()
        # It makes these whatever it is told, and removes them only at the end of a slow shutdown.
        for part in _PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def _answers(self):
        with contextlib.suppress(urllib.error.HTTPError):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.endpoint, timeout=5).close()

    def _stores_objects(self):
        client = self.client()
        if not client.exists(BUCKET):
            client.call_s3("create_bucket", Bucket=BUCKET)
        # Once it has a volume, SeaweedFS holds writes back until it is 15 seconds old, and fails those that overlap
        # meanwhile. The first write makes the volume, and the second waits that out.
        for _ in range(2):
            client.pipe_file(f"{BUCKET}/ready", bytes(100_000))
        client.cat_file(f"{BUCKET}/ready")

    def _wait_until(self, succeeds):
        deadline = time.monotonic() + 120
        while True:
            try:
                return succeeds()
            except Exception as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    log = (self._folder / "log").read_text(errors="replace")
                    raise RuntimeError(f"SeaweedFS did not start:\n{log[-3000:]}") from error
                time.sleep(0.1)

"""S3 and HTTP over a distant link: SeaweedFS behind a proxy that delays each request and caps each connection."""

import concurrent.futures
import contextlib
import http.client
import os
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np

import workloads
from model import OURS, PROBE, ROOT, Contender, Reported, Row, Setting, Trial
from suites.distributed import lasting

sys.path.append(str(ROOT / "tests" / "python"))
import link_proxy
from s3_server import BUCKET, S3Server

DELAY_SECONDS = 0.03
# Far less than a connection to S3 carries, so that 64 of them leave two processors mostly idle.
BYTES_PER_SECOND = 4e6
CONNECTIONS = 64
KEPT = 20
MOST_REQUESTS = 20

FOLDER = f"s3://{BUCKET}/run"
BARE = f"{PROBE}, {CONNECTIONS} bare connections"
STREAMER = "Run:ai Model Streamer"
OBSTORE = "obstore, get_ranges"


class Link:
    """A server and its proxy, which has a process of its own. S3 clients reach the server directly until `connect`."""

    def __init__(self, setting: Setting, resources: contextlib.ExitStack) -> None:
        self.scale = setting.scale
        self._resources = resources
        self.server = resources.enter_context(S3Server(setting.folder).in_use())
        call = [sys.executable, link_proxy.__file__, self.server.endpoint, str(DELAY_SECONDS), str(BYTES_PER_SECOND)]
        self._proxy = resources.enter_context(
            subprocess.Popen(call, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.endpoint = self._proxy.stdout.readline().strip()

    def connect(self, **variables: str) -> None:
        self._resources.enter_context(link_proxy.s3_through(self.endpoint))
        self._resources.enter_context(mock.patch.dict(os.environ, variables))

    def with_bert(self, name: str) -> str:
        """Saves bert, connects, and returns the key of the file that has its values."""
        import tensorkeep as tk

        tk.save(f"{FOLDER}/{name}", workloads.arrays("bert", self.scale))
        self.connect()
        return f"run/{name}" if name.endswith(".safetensors") else f"run/{name}.data-00000-of-00001"

    def size_of(self, key: str) -> int:
        return self.server.client().size(f"{BUCKET}/{key}")

    def signed(self, method: str, key: str, **arguments: object) -> str:
        """A link through the proxy, which needs no S3 client."""
        import botocore.config
        import botocore.session

        client = botocore.session.get_session().create_client(
            "s3", endpoint_url=self.endpoint, config=botocore.config.Config(signature_version="s3v4")
        )
        return client.generate_presigned_url(method, {"Bucket": BUCKET, "Key": key, **arguments})

    def traffic(self) -> tuple[int, int]:
        """The requests and the downloaded bytes since the last call."""
        print(file=self._proxy.stdin, flush=True)
        requests, downloaded = map(int, self._proxy.stdout.readline().split())
        return requests, downloaded


def over_link(prepare: Callable[[Link], Trial], setting: Setting) -> Trial:
    resources = contextlib.ExitStack()
    return lasting(prepare(Link(setting, resources)), resources)


def counted(link: Link, action: Callable[[], object], comment: Callable[[int, int], str]) -> Trial:
    def run() -> Reported:
        link.traffic()
        start = time.perf_counter()
        action()
        return Reported(time.perf_counter() - start, note=comment(*link.traffic()))

    return Trial(run)


def shares_of(size: int) -> list[slice]:
    """One for each connection, of at least the 5 MiB that S3 asks of a part."""
    step = max(-(-size // CONNECTIONS), 5 << 20)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def bare_request(method: str, link: str, **arguments: object) -> http.client.HTTPResponse:
    address = urllib.parse.urlsplit(link)
    connection = http.client.HTTPConnection(address.netloc)
    connection.request(method, f"{address.path}?{address.query}", **arguments)
    response = connection.getresponse()
    assert response.status in (200, 206), response.read()
    return response


def side_by_side(work: Callable[..., object], *columns: list) -> list:
    with concurrent.futures.ThreadPoolExecutor(CONNECTIONS) as threads:
        return list(threads.map(work, *columns))


def our_load(link: Link) -> Trial:
    import tensorkeep as tk

    link.with_bert("model")
    return Trial(partial(tk.load, f"{FOLDER}/model"))


def our_http_load(link: Link) -> Trial:
    import tensorkeep as tk

    return Trial(partial(tk.load, link.signed("get_object", link.with_bert("model.safetensors"))))


def bare_load(link: Link) -> Trial:
    """Each connection reads its share with one request, from the socket straight into one new array."""
    key = link.with_bert("model")
    size, signed = link.size_of(key), link.signed("get_object", key)

    def fetch(out: np.ndarray, share: slice) -> None:
        with bare_request("GET", signed, headers={"Range": f"bytes={share.start}-{share.stop - 1}"}) as response:
            assert response.readinto(out[share]) == share.stop - share.start

    def run() -> np.ndarray:
        out = np.empty(size, np.uint8)
        side_by_side(partial(fetch, out), shares_of(size))
        return out

    return Trial(run)


def streamer_load(link: Link) -> Trial:
    from runai_model_streamer import SafetensorsStreamer

    key = link.with_bert("model.safetensors")
    link.connect(RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING="0")

    def run() -> dict:
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(f"s3://{BUCKET}/{key}")
            return dict(streamer.get_tensors())

    return Trial(run)


def obstore_load(link: Link) -> Trial:
    """It fetches ten ranges at a time, but joins neighbours into one request. So it is given every other range."""
    import obstore

    key = link.with_bert("model")
    store = obstore.store.S3Store(BUCKET, endpoint=link.endpoint, client_options={"allow_http": True})
    edges = [*range(0, link.size_of(key), 8 << 20), link.size_of(key)]
    starts, ends = edges[:-1], edges[1:]
    return Trial(lambda: [obstore.get_ranges(store, key, starts=starts[odd::2], ends=ends[odd::2]) for odd in (0, 1)])


def our_save(link: Link) -> Trial:
    import tensorkeep as tk

    link.connect()
    run = partial(tk.save, f"{FOLDER}/model", workloads.arrays("bert", link.scale))
    return Trial(run, before=int, after=partial(link.server.client().rm, FOLDER, recursive=True))


def bare_save(link: Link) -> Trial:
    """Each connection sends its share as one part. The upload is begun, and its links signed, off the clock."""
    data = memoryview(np.random.default_rng(0).bytes(workloads.size_of("bert", link.scale)))
    client, shares, key = link.server.client(), shares_of(len(data)), "run/bytes"
    upload, links = {}, []

    def begin() -> None:
        upload["UploadId"] = client.call_s3("create_multipart_upload", Bucket=BUCKET, Key=key)["UploadId"]
        links[:] = [link.signed("upload_part", key, PartNumber=1 + index, **upload) for index in range(len(shares))]

    def send(signed: str, share: slice) -> str:
        with bare_request("PUT", signed, body=data[share]) as response:
            return response.headers["ETag"]

    def run() -> None:
        parts = [{"PartNumber": at, "ETag": tag} for at, tag in enumerate(side_by_side(send, links, shares), 1)]
        client.call_s3("complete_multipart_upload", Bucket=BUCKET, Key=key, MultipartUpload={"Parts": parts}, **upload)

    return Trial(run, before=begin, after=partial(client.rm, FOLDER, recursive=True))


def our_resume(link: Link) -> Trial:
    import tensorkeep as tk

    checkpoint = tk.train.Checkpoint(model=workloads.arrays("bert", link.scale))
    tk.train.CheckpointManager(checkpoint, FOLDER, 1).save()
    link.connect()
    size = workloads.size_of("bert", link.scale)
    return counted(
        link,
        lambda: tk.train.CheckpointManager(checkpoint, FOLDER, 1).restore_or_initialize(),
        lambda _, downloaded: f"downloads {downloaded / size:.3f}× the checkpoint",
    )


def small_run(saves: bool, link: Link) -> Trial:
    import tensorkeep as tk

    weights = np.zeros(250_000, np.float32)
    make = partial(tk.train.CheckpointManager, tk.train.Checkpoint(weights=weights), FOLDER, KEPT)
    filler = make()
    for _ in range(KEPT):
        filler.save()
    link.connect()

    def comment(requests: int, _: int) -> str:
        return f"{requests} requests; {MOST_REQUESTS}: {'met' if requests <= MOST_REQUESTS else '**missed**'}"

    return counted(link, make().save if saves else make, comment)


def linked(name: str, prepare: Callable[[Link], Trial], checksums: bool | None = None) -> Contender:
    return Contender(name, partial(over_link, prepare), checksums)


ROWS = [
    Row(
        "bert: load from distant S3",
        [
            linked(OURS, our_load, True),
            linked(STREAMER, streamer_load, False),
            linked(OBSTORE, obstore_load, False),
            linked(BARE, bare_load, False),
        ],
        {STREAMER: 1, OBSTORE: 1, BARE: 0.85},
    ),
    Row(
        "bert: load from a distant web server",
        [linked(OURS, our_http_load, True), linked(BARE, bare_load, False)],
        {BARE: 0.85},
    ),
    Row("bert: save to distant S3", [linked(OURS, our_save, True), linked(BARE, bare_save, False)], {BARE: 0.85}),
    Row("bert: resume from distant S3", [linked(OURS, our_resume, True), linked(BARE, bare_load, False)]),
    Row("1 MB: a manager's save to distant S3, keeping 20", [linked(OURS, partial(small_run, True))]),
    Row("1 MB: making a manager on distant S3, keeping 20", [linked(OURS, partial(small_run, False))]),
]

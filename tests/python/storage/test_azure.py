"""`az://` with the real driver, against a mock of Azure's blob service."""

import email.utils
import json
import re
import urllib.parse
import uuid
from unittest import mock

import fsspec
import numpy as np
import pytest

import loopback
import tensorkeep as tk
from tensorkeep import _native

RUN = "az://box/run"


class Blobs(loopback.Handler):
    """Has the one container `box`. As Azure does, it quotes an ETag in a header, but not in a listing."""

    def fail(self, status, code):
        self.reply(status, x_ms_error_code=code)

    def serve(self):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        container, _, name = urllib.parse.unquote(url.path).removeprefix("/account/").partition("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if container != "box":
            return self.fail(404, "ContainerNotFound")
        if not name:
            return self.list(query.get("prefix", "")) if "comp" in query else self.reply(200)
        if self.command == "PUT":
            return self.put(name, query, body)
        if name not in self.server.blobs:
            return self.fail(404, "BlobNotFound")
        if self.command == "DELETE":
            del self.server.blobs[name]
            return self.reply(202)
        contents, etag, modified = self.server.blobs[name]
        if "x-ms-range" in self.headers:
            self.headers["Range"] = self.headers["x-ms-range"]
        self.reply_with_range(contents, ETag=f'"{etag}"', Last_Modified=modified, x_ms_blob_type="BlockBlob")

    do_GET = do_HEAD = do_PUT = do_DELETE = serve

    def put(self, name, query, body):
        if query.get("comp") == "block":
            self.server.blocks[query["blockid"]] = body
            return self.reply(201)
        if query.get("comp") == "blocklist":
            body = b"".join(self.server.blocks[block] for block in re.findall("<Latest>(.*?)<", body.decode()))
        if "If-None-Match" in self.headers and name in self.server.blobs:
            return self.fail(409, "BlobAlreadyExists")
        self.server.blobs[name] = body, uuid.uuid4().hex, email.utils.formatdate(usegmt=True)
        self.reply(201)

    def list(self, prefix):
        entries = {}
        for path, (contents, etag, modified) in sorted(self.server.blobs.items()):
            name, slash, _ = path.removeprefix(prefix).partition("/")
            if path.startswith(prefix) and slash:
                entries[name] = f"<BlobPrefix><Name>{prefix}{name}/</Name></BlobPrefix>"
            elif path.startswith(prefix):
                entries[name] = (
                    f"<Blob><Name>{path}</Name><Properties><Last-Modified>{modified}</Last-Modified><Etag>{etag}</Etag>"
                    f"<Content-Length>{len(contents)}</Content-Length><BlobType>BlockBlob</BlobType></Properties></Blob>"
                )
        listing = (
            f'<EnumerationResults ContainerName="box"><Blobs>{"".join(entries.values())}</Blobs></EnumerationResults>'
        )
        self.reply(200, listing.encode(), Content_Type="application/xml")


@pytest.fixture
def azure():
    with loopback.serving(Blobs, blobs={}, blocks={}) as server:
        connection = f"AccountName=account;AccountKey=ZHVtbXk=;BlobEndpoint={server.endpoint}/account"
        with mock.patch.dict(fsspec.config.conf, abfs={"connection_string": connection}):
            yield server


def resumed(url):
    weights = np.zeros(2)
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=weights), url, max_to_keep=1)
    manager.restore_or_initialize()
    return manager, weights


def test_a_run_is_saved_and_resumed_in_a_container_that_exists(azure):
    for _ in range(2):
        manager, weights = resumed(RUN)
        weights += 1
        manager.save()
    assert resumed(RUN)[1].tolist() == [2, 2]
    assert sorted(azure.blobs) == ["run/checkpoint", "run/ckpt-2.data-00000-of-00001", "run/ckpt-2.index"]
    with pytest.raises(tk.NotFoundError, match="bucket 'misspelt' does not exist"):
        resumed("az://misspelt/run")


def test_a_writer_that_lost_its_lease_does_not_publish_by_closing(azure):
    storage = _native.Storage.of(RUN)
    lease = storage.try_lock(f"{RUN}/model.tk-lock")
    file = storage.create(f"{RUN}/model.index", 0, True)
    file.write(0, b"late")
    rival = json.dumps(["rival", "", 30, 0]).encode()
    azure.blobs["run/model.tk-lock"] = rival, "1", email.utils.formatdate(usegmt=True)
    with pytest.raises(tk.IoError, match="another has taken its place"):
        file.close()
    del file, lease
    assert list(azure.blobs) == ["run/model.tk-lock"]

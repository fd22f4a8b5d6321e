"""`hf://` with the real driver, against a mock of the Hub."""

import hashlib
import json
import os
import re
import urllib.parse
from unittest import mock

import fsspec
import numpy as np
import pytest
import safetensors.numpy

import loopback
import tensorkeep as tk
from tensorkeep import _native

REPOSITORY = "hf://org/model"


class Hub(loopback.Handler):
    """Has the one repository org/model, in which `commits` holds the files of each commit and `refs` names some."""

    def do_GET(self):
        path = urllib.parse.urlsplit(self.path).path
        self.server.requests.append((path, self.headers["Range"]))
        route = re.fullmatch("(?:/api/models)?/org/model(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if not route:
            return self.reply(401, b"{}", X_Error_Code="RepoNotFound")
        action, revision, name = route[1], urllib.parse.unquote(route[2] or "main"), route[3]
        commit = self.server.refs.get(revision, revision)
        if (files := self.server.commits.get(commit)) is None:
            return self.reply(404, b"{}", X_Error_Code="RevisionNotFound")
        if action in (None, "revision"):
            return self.reply(200, json.dumps({"id": "org/model", "sha": commit}).encode())
        if action == "tree" and not name:
            tree = [{"type": "file", "path": one, "size": len(data), "oid": sha1(data)} for one, data in files.items()]
            return self.reply(200, json.dumps(tree).encode())
        if action == "resolve" and name in files:
            return self.reply_with_range(files[name])
        self.reply(404, b"{}", X_Error_Code="EntryNotFound")


def sha1(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path):
    with loopback.serving(Hub, commits={}, refs={}, requests=[]) as server:
        environment = {"HF_ENDPOINT": server.endpoint, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        with (
            mock.patch.dict(os.environ, environment, HF_HUB_DISABLE_TELEMETRY="1"),
            mock.patch.dict(fsspec.config.conf, hf={"endpoint": server.endpoint, "token": False}),
        ):
            yield server


def push(hub, value, ref="main", size=4):
    """Commits a model of two files and their index."""
    names = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    files = {name: safetensors.numpy.save({tensor: np.full(size, value, "f4")}) for tensor, name in names.items()}
    files["model.safetensors.index.json"] = json.dumps({"metadata": {}, "weight_map": names}).encode()
    hub.refs[ref] = sha1(b"".join(files.values()))
    hub.commits[hub.refs[ref]] = files | {"config.json": b"{}"}


def test_a_reader_stays_at_the_commit_that_it_opened(hub):
    push(hub, 1)
    with tk.open(REPOSITORY) as checkpoint:
        assert checkpoint["a"][0] == 1
        push(hub, 2)
        assert checkpoint["b"][0] == 1
        assert tk.load(REPOSITORY)["b"][0] == 2


def test_a_url_may_name_a_branch_a_pull_request_or_a_commit(hub):
    for value, ref in enumerate(["main", "v2", "refs/pr/3"]):
        push(hub, value, ref)
    for value, revision in enumerate([hub.refs["main"], "v2", "refs/pr/3"]):
        assert tk.load(f"{REPOSITORY}@{revision}")["a"][0] == value
        assert tk.load(f"{REPOSITORY}@{revision}/model.safetensors.index.json")["b"][0] == value
    for url in (f"{REPOSITORY}@absent", f"{REPOSITORY}/absent.safetensors", "hf://org/absent", "hf://org"):
        with pytest.raises(tk.NotFoundError, match=url):
            tk.open(url)


def test_ls_downloads_only_headers_and_the_calls_of_the_api_do_not_grow_with_a_model(hub, capfd):
    calls = []
    for size in (4, 5 << 20):
        push(hub, 1, size=size)
        hub.requests.clear()
        assert tk.load(REPOSITORY)["b"].all()
        calls.append(sum(path.startswith("/api/") for path, _ in hub.requests))
    assert calls[0] == calls[1] <= 8

    hub.requests.clear()
    assert _native.run_command(["ls", REPOSITORY]) == 0
    assert len(re.findall(r"(?m)^[ab] .*float32", capfd.readouterr().out)) == 2
    ranges = [map(int, re.findall(r"\d+", wanted)) for _, wanted in hub.requests if wanted]
    assert 0 < sum(last + 1 - first for first, last in ranges) < 1 << 20


def test_a_repository_is_only_read_from(hub):
    push(hub, 1)
    with pytest.raises(tk.UnsupportedError, match="only read from"):
        tk.save(f"{REPOSITORY}/model.safetensors", {"w": np.ones(2)})

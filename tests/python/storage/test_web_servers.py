"""Reading from web servers, which may be busy, lack ranges, send less than was asked for, or redirect."""

import contextlib
import functools
import http.server
import pathlib
import time
import urllib.parse

import numpy as np
import pytest

import loopback
import tensorkeep as tk
from tensorkeep._stores import _http

SIGNED = "?disposition=inline%3B+filename%2A%3DUTF-8%27%27model&Signature=a%7Eb%2Fc"


def weights(value, megabytes=0):
    return {"w": np.arange((megabytes << 18) + 1, dtype=np.int32) + value}


def assert_holds(path, tensors):
    np.testing.assert_equal(tk.load(path), tensors)


class PlainHandler(loopback.Handler, http.server.SimpleHTTPRequestHandler):
    """Lists folders, and knows no ranges."""


class Bucket(PlainHandler):
    """Like a public bucket: it serves ranges, and forbids all but its files."""

    def do_GET(self):
        path = pathlib.Path(self.translate_path(self.path))
        if not path.is_file():
            return self.reply(403)
        # A download that continues asks for the same last byte.
        self.server.served.append((path, self.headers.get("Range", "").rpartition("-")[2]))
        self.send_file(path.read_bytes())

    def send_file(self, contents, **options):
        self.reply_with_range(contents, ETag=hash(contents), **options)


class RangeHandler(Bucket):
    """Each first answer breaks off."""

    def reply(self, status, body=b"", **headers):
        is_cut = status == 206 and self.server.served.count(self.server.served[-1]) == 1
        sent = body[: len(body) // 2] if is_cut else body
        super().reply(status, sent, Content_Length=len(body), Connection="close", **headers)


@contextlib.contextmanager
def web_server(handler, folder):
    with loopback.serving(functools.partial(handler, directory=folder), served=[]) as server:
        yield server.endpoint


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(_http, "_FIRST_PAUSE_SECONDS", 0.001)
    tk.save(tmp_path / "model.safetensors", weights(1, 1))
    return tmp_path


@pytest.mark.parametrize("handler", [PlainHandler, RangeHandler])
def test_a_web_server_is_read_from(handler, tmp_path):
    tensors = weights(1, 5)
    (tmp_path / "my run").mkdir()
    tk.train.Saver(tensors, save_relative_paths=True).save(tmp_path / "my run" / "model")
    tk.save(tmp_path / "model.safetensors", tensors)
    with web_server(handler, tmp_path) as site:
        for path in ["my run", "my%20run/", "my run/model", "my run/model.index"]:
            assert_holds(f"{site}/{path}", tensors)
        for path in ["my run/model", "model.safetensors"]:
            assert_holds(f"{site}/{path}?token=abc", tensors)
        with tk.open(f"{site}/my run") as checkpoint:
            assert checkpoint.read("w", index=np.s_[1_000_000:1_000_001]).tolist() == [1_000_001]
        with pytest.raises(tk.NotFoundError):
            tk.open(f"{site}/absent")
        with pytest.raises(tk.UnsupportedError, match="only read from"):
            tk.save(f"{site}/model", tensors)
    with pytest.raises(tk.IoError, match=r"[Cc]onnect"):
        tk.open(f"{site}/my run")


def test_a_file_replaced_on_a_web_server_is_not_mixed_in(tmp_path):
    tk.save(tmp_path / "model.safetensors", weights(1, 1))
    with web_server(RangeHandler, tmp_path) as site, tk.open(f"{site}/model.safetensors") as checkpoint:
        tk.save(tmp_path / "model.safetensors", weights(2, 1))
        with pytest.raises(tk.NotFoundError, match="replaced"):
            checkpoint["w"]


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504, None])
def test_a_server_that_fails_for_a_while_is_asked_again(model, status):
    class Busy(Bucket):
        def send_file(self, contents):
            if len(self.server.served) % 4 == 0:
                return super().send_file(contents)
            self.close_connection = status is None
            if status:
                self.reply(status)

    with web_server(Busy, model) as site:
        assert_holds(f"{site}/model.safetensors", weights(1, 1))


def test_the_pause_that_a_server_asks_for_is_kept(model):
    times = []

    class Limited(Bucket):
        def send_file(self, contents):
            times.append(time.monotonic())
            return self.reply(429, Retry_After=1) if len(times) == 1 else super().send_file(contents)

    with web_server(Limited, model) as site:
        assert_holds(f"{site}/model.safetensors", weights(1, 1))
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(("status", "pause", "attempts"), [(503, 0, 6), (429, 3600, 1), (501, 0, 1)])
def test_a_failure_that_lasts_is_reported(model, status, pause, attempts):
    asked = []

    class Down(Bucket):
        def send_file(self, contents):
            asked.append(self.path)
            self.reply(status, Retry_After=pause)

    with web_server(Down, model) as site, pytest.raises(tk.IoError, match=f"model.safetensors.* {status}"):
        tk.load(f"{site}/model.safetensors")
    assert len(asked) == attempts


def test_an_answer_with_a_part_of_the_range_is_continued(model):
    class Sparing(Bucket):
        def send_file(self, contents):
            super().send_file(contents, most=100_001)

    with web_server(Sparing, model) as site:
        assert_holds(f"{site}/model.safetensors", weights(1, 1))


def test_signed_links_and_redirects_are_followed_as_they_are_spelled(model):
    class Signing(Bucket):
        def do_GET(self):
            if self.path == "/moved.safetensors":
                return self.reply(302, Location=f"/my model.safetensors{SIGNED}")
            return super().do_GET() if f"?{urllib.parse.urlsplit(self.path).query}" == SIGNED else self.reply(403)

    (model / "model.safetensors").rename(model / "my model.safetensors")
    with web_server(Signing, model) as site:
        for path in ("moved.safetensors", f"my model.safetensors{SIGNED}"):
            assert_holds(f"{site}/{path}", weights(1, 1))

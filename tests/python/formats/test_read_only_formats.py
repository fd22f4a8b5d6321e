"""What holds for all formats that are only read: the tools, folders, URLs, and the cost of listing and converting."""

import functools
import http.server
import pickle
import shutil
import subprocess
import threading
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from format_checks import by_readable_name, numbers

import tensorkeep as tk
from samples import assert_same_arrays

SAMPLES = Path(__file__).parents[2] / "fixtures" / "other-formats"
FORMATS = {
    "listed.h5": "hdf5",
    "sharded.weights.json": "hdf5",
    "model.keras": "keras",
    "zipped.pt": "pytorch",
    "legacy.pt": "pytorch",
    "first.pth": "pytorch",
    "fortran.npy": "npy",
    "deflated.npz": "npz",
    "frozen.pb": "graphdef",
    "quantized.tflite": "tflite",
    "archive.zip": "npy",
    "archive.tar.gz": "npz",
}
SINGLE_FILES = [name for name in FORMATS if not name.endswith(".json")]

pytestmark = pytest.mark.filterwarnings("ignore:.*no code is run")


@pytest.mark.parametrize("name", FORMATS)
def test_every_tool_works(command, tmp_path, name):
    path, arrays = SAMPLES / name, by_readable_name(SAMPLES / name)
    assert tk.list_tensors(path).format == FORMATS[name]
    assert command("verify", path).returncode == 0
    for tool, sources in [("convert", [path]), ("salvage", [path]), ("average", [path, path, "-o"])]:
        assert command(tool, *sources, tmp_path / tool).returncode == 0
        assert tk.diff(path, tmp_path / tool).differences == {}
    readable = next(key for key, array in arrays.items() if array.dtype == np.float32)
    assert command("cat", path, readable, "--npy", tmp_path / "one.npy").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "one.npy"), arrays[readable])


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_the_contents_decide_and_not_the_ending(tmp_path, name):
    for disguise in ("model", "model.safetensors", "model.pt", "model.h5"):
        shutil.copy(SAMPLES / name, tmp_path / disguise)
        assert_same_arrays(tk.load(tmp_path / disguise), tk.load(SAMPLES / name))


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_a_file_answers_for_its_folder_only_while_no_checkpoint_does(tmp_path, name):
    shutil.copy(SAMPLES / name, tmp_path)
    assert_same_arrays(tk.load(tmp_path), tk.load(SAMPLES / name))
    for other, kind in [("a.safetensors", None), ("b", "v1"), ("c", "v2")]:
        tk.save(tmp_path / other, {"w": numbers(2)}, format=kind)
        assert list(tk.open(tmp_path)) == ["w"]
        tk.train.remove_checkpoint(tmp_path / other)


def test_several_in_a_folder_are_listed(tmp_path):
    for name in ("listed.h5", "zipped.pt", "archive.zip"):
        shutil.copy(SAMPLES / name, tmp_path)
    with pytest.raises(tk.NotFoundError, match=r"(?s)2 checkpoints.*listed\.h5.*zipped\.pt"):
        tk.open(tmp_path)


@pytest.mark.parametrize("name", ["listed.h5", "zipped.pt", "frozen.pb", "archive.tar.gz"])
def test_no_save_retention_or_tidying_removes_one(tmp_path, name):
    theirs = [tmp_path / one for one in ("model-1", "model-2.h5", "model-9")]
    for path in theirs:
        shutil.copy(SAMPLES / name, path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "model-9"\nall_model_checkpoint_paths: "model-9"\n')
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tk.CheckpointWarning)
        checkpoint = tk.train.Checkpoint(w=tk.train.Variable(numbers(2)))
        manager = tk.train.CheckpointManager(checkpoint, tmp_path, 1, checkpoint_name="model")
        for _ in range(3):
            manager.save()
        tk.tidy(tmp_path, apply=True, older_than_minutes=0)
        tk.train.remove_checkpoint(theirs[1])
    assert [path.read_bytes() for path in theirs] == [(SAMPLES / name).read_bytes()] * 3


class RangeHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if not path.is_file():
            self.send_error(404)
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        self.server.bytes_served += len(body)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{path.stat().st_size}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(tmp_path):
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(RangeHandler, directory=tmp_path)
    ) as server:
        server.bytes_served, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_urls(server, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    for name in [*FORMATS, "archive.zip/folder/fortran.npy"]:
        for query in ("", "?token=abc"):
            assert_same_arrays(tk.load(f"{server.url}/{name}{query}"), tk.load(SAMPLES / name))


def write_large_files(torch, folder, array, count):
    """The same `count` arrays in several formats, one file at a time."""
    arrays = {f"w{number}": array for number in range(count)}
    with h5py.File(folder / "m.h5", "w") as file:
        file.update(arrays)
    yield folder / "m.h5"
    yield Path(shutil.make_archive(folder / "m", "tar", folder, "m.h5"))
    np.savez(folder / "m.npz", **arrays)
    yield folder / "m.npz"
    for is_zip in (True, False):
        tensors = {name: torch.from_numpy(array.T.copy()).T for name in arrays}
        torch.save(tensors, folder / "m.pt", _use_new_zipfile_serialization=is_zip)
        yield folder / "m.pt"


def test_listing_reads_only_headers(tf, torch, server, tmp_path):
    with tf.Graph().as_default() as graph:
        product = tf.compat.v1.placeholder(tf.float32, (1, 1000), "x") @ numbers(1000, 2000) @ numbers(2000, 1000)
        with tf.compat.v1.Session() as session:
            converter = tf.compat.v1.lite.TFLiteConverter.from_session(
                session, [graph.get_tensor_by_name("x:0")], [product]
            )
            (tmp_path / "m.tflite").write_bytes(converter.convert())
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for paths in (
        [tmp_path / "m.tflite", tmp_path / "m.pb"],
        write_large_files(torch, tmp_path, numbers(1000, 2000), 2),
    ):
        for path in paths:
            server.bytes_served = 0
            assert len(tk.list_tensors(f"{server.url}/{path.name}").tensors) == 2
            assert 0 < server.bytes_served < path.stat().st_size / 40, path.name


@pytest.mark.slow
def test_converting_streams(torch, command, tmp_path):
    array = np.arange(70 * 2**20, dtype=np.int32).reshape(-1, 2**13)
    for path in write_large_files(torch, tmp_path, array, 1):
        call = ["/usr/bin/time", "-f", "%M", command.path, "convert", path, tmp_path / "out", "--force"]
        assert (
            int(subprocess.run(call, capture_output=True, check=True, timeout=120).stderr.split()[-1]) < 256 * 1024
        ), path.name
        np.testing.assert_array_equal(tk.open(tmp_path / "out").read("w0", np.s_[-2:]), array[-2:])


@pytest.mark.parametrize(
    ("name", "contents", "named"),
    [
        ("model.bin", b"GGUF\3\0\0\0", "GGUF"),
        ("model.bin", b"\x08\x08\x12\x07pytorch\x1a\x032.1", "ONNX"),
        ("model.bin", pickle.dumps({"w": [1.0]}), "pickle"),
        ("flax_model.msgpack", b"\x81\xa6params\x81", "Flax"),
        ("graph.pbtxt", b'node {\n  name: "x"\n  op: "Const"\n}\n', "text form"),
        ("model.json", b'{"format": "layers-model", "modelTopology": {}}', r"TensorFlow\.js"),
        ("model.tar.xz", b"\xfd7zXZ\0", "xz"),
    ],
)
def test_a_whole_file_of_another_kind_is_named_and_not_called_cut_short(tmp_path, name, contents, named):
    (tmp_path / name).write_bytes(contents + b" " * 100)
    with pytest.raises(tk.Error, match=named) as raised:
        tk.open(tmp_path / name)
    assert "cut short" not in str(raised.value)
    assert [problem.kind for problem in tk.verify(tmp_path / name).problems] == ["foreign-file"]


@pytest.mark.filterwarnings("ignore:torch.distributed")
@pytest.mark.parametrize("count", [1, 2])
def test_a_torch_distributed_checkpoint_is_named_as_one(torch, tmp_path, count):
    import torch.distributed.checkpoint as dcp

    dcp.save({f"w{number}": torch.ones(2) for number in range(count)}, checkpoint_id=tmp_path)
    for path in (tmp_path, tmp_path / "__0_0.distcp", tmp_path / ".metadata"):
        with pytest.raises(tk.Error, match=r"torch\.distributed checkpoint.*dcp_to_torch"):
            tk.open(path)

"""save, load and open as a Python programmer meets them."""

import errno
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorkeep as tk
from samples import bits

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def run_python(code, *arguments, **options):
    call = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, timeout=300, **options)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch") / "m"


numbers = st.one_of(arrays.integer_dtypes(), arrays.floating_dtypes(), arrays.complex_number_dtypes())


@seeded
@given(st.data(), arrays.arrays(numbers, arrays.array_shapes(min_dims=0, min_side=0)), st.text(min_size=1))
def test_any_view_in_any_byte_order_under_any_name_keeps_its_values(scratch, data, array, name):
    view = array.T[data.draw(arrays.basic_indices(array.T.shape, allow_newaxis=True))]
    name = name.lstrip("\0") or "x"
    loaded = tk.load(tk.save(scratch, {name: view}, durable=False))[name]
    assert loaded.dtype == view.dtype.newbyteorder("=")
    assert bits(loaded) == bits(np.asarray(view).astype(loaded.dtype))
    assert loaded.flags.writeable


@seeded
@given(arrays.basic_indices((4, 5, 3)))
def test_an_index_selects_what_numpy_would(scratch, index):
    cube = np.arange(60).reshape(4, 5, 3)
    with tk.open(tk.save(scratch, {"x": cube}, max_shard_bytes=100, durable=False)) as reader:
        assert bits(reader.read("x", index)) == bits(cube[index])


def test_plain_python_values_and_text_are_saved(tmp_path):
    values = {"i": 3, "f": 0.5, "b": b"a\0", "t": ["é", "x\0"], "u": np.array(["ab", "c"]), "\udcff": [[1, 2]]}
    loaded = {name: array.tolist() for name, array in tk.load(tk.save(tmp_path / "m", values)).items()}
    assert loaded == values | {"t": ["é".encode(), b"x\0"], "u": [b"ab", b"c"]}


@pytest.mark.parametrize(
    "value", [{"nested": 1}, None, [b"a", 1], [[1], [1, 2]], np.zeros(1, np.longdouble), np.zeros(1, "M8[s]"), 2**70]
)
def test_a_value_that_cannot_be_stored_is_named_and_nothing_is_written(tmp_path, value):
    with pytest.raises(tk.UnsupportedError, match="tensor 'bad'"):
        tk.save(tmp_path / "m", {"good": 1, "bad": value})
    assert not list(tmp_path.iterdir())


def test_a_box_of_str_and_bytes_is_saved_as_the_whole_array_is(tmp_path):
    texts = np.array(["a", b"b"], object)
    loaded = tk.load(tk.save(tmp_path / "m", {"whole": texts, "box": tk.Sharded(texts, shape=[2], offset=[0])}))
    assert loaded["whole"].tolist() == loaded["box"].tolist() == [b"a", b"b"]


def test_slips_in_a_call_are_mended_or_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert tk.save("~/run/m", {"x": 1}) == str(tmp_path / "run" / "m")
    with pytest.raises(tk.InvalidArgumentError, match="folder"):
        tk.save(tmp_path / "run", {"x": 1})
    with pytest.raises(TypeError, match="a path and then a dict"):
        tk.save({"x": 1}, "m")
    masked = np.ma.array([1, 2], mask=[0, 1])
    boxes = [tk.Sharded(masked.data, shape=[4], offset=[0]), tk.Sharded(masked, shape=[4], offset=[2])]
    for value in (masked, boxes):
        with pytest.raises(TypeError, match="mask"):
            tk.save(tmp_path / "m", {"x": value})
    with pytest.raises(TypeError, match="PathLike"):
        tk.load(None)


def test_torch_tensors_are_saved_and_filled_in_place(torch, tmp_path):
    waves = torch.tensor([1 + 2j, 3 - 4j])
    tensors = {
        "weight": torch.nn.Parameter(torch.arange(6.0).reshape(2, 3)).T,
        "half": torch.tensor([1.5, -2], dtype=torch.bfloat16),
        "tiny": torch.tensor([1.5, -2]).to(torch.float8_e4m3fn),
        "conjugate": waves.conj(),
        "negated": waves.conj().imag,
        "flag": torch.tensor(True),
    }
    path = tk.save(tmp_path / "m", tensors)
    loaded = tk.load(path)
    assert loaded["half"].dtype == ml_dtypes.bfloat16
    targets = {name: torch.empty(tensor.shape, dtype=tensor.dtype) for name, tensor in tensors.items()}
    tk.load_into(path, targets)
    for name, tensor in tensors.items():
        assert loaded[name].tolist() == targets[name].tolist() == tensor.tolist(), name


def test_load_into_says_what_to_pass_for_a_module(torch, tmp_path):
    saved, module = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    path = tk.save(tmp_path / "m", saved.state_dict())
    with pytest.raises(TypeError, match=r"not a Linear.*state_dict\(\)"):
        tk.load_into(path, module)
    tk.load_into(path, module.state_dict())
    assert torch.equal(module.weight, saved.weight)


def test_reading_into_the_callers_memory(tmp_path):
    table = np.arange(12.0).reshape(4, 3)
    reader = tk.open(tk.save(tmp_path / "m", {"x": table, "s": [b"a", b"bc"]}))
    canvas = np.zeros((4, 6))
    assert reader.read("x", np.s_[:, 1], out=canvas[:, 5]).base is canvas
    reader.read("x", "4 3 1,2:-", out=canvas[:2, 4::-2])
    assert canvas[:, 5].tolist() == table[:, 1].tolist()
    assert canvas[:2, 4::-2].tolist() == table[1:3].tolist()
    assert reader.read("s", out=np.empty(2, object)).tolist() == [b"a", b"bc"]
    for wrong in (np.zeros((3, 4)), np.zeros((4, 3), np.float32)):
        with pytest.raises(tk.MismatchError, match="tensor 'x'"):
            reader.read("x", out=wrong)
    for unfit in (np.broadcast_to(0.0, (4, 3)), np.zeros((4, 3), ">f8"), table.tolist()):
        with pytest.raises(tk.InvalidArgumentError, match="tensor 'x'"):
            reader.read("x", out=unfit)


@pytest.mark.parametrize(
    "use",
    [
        lambda path: tk.save(path, {"w": 1}),
        tk.load,
        tk.train.latest_checkpoint,
        lambda path: tk.train.Checkpoint(w=np.ones(2)).save(path),
        lambda path: tk.train.Saver({"w": np.ones(2)}).save(path),
        lambda path: tk.train.CheckpointManager(tk.train.Checkpoint(), path, max_to_keep=1).restore_or_initialize(),
    ],
)
def test_a_url_that_went_through_pathlib_is_not_taken_for_a_local_folder(tmp_path, monkeypatch, use):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tk.InvalidArgumentError, match="lost a slash") as refusal:
        use(Path("s3://user:secret@bucket/run"))
    assert "secret" not in str(refusal.value)
    assert not os.listdir()


def test_a_local_folder_may_be_named_like_a_scheme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tk.save("./s3:/m", {"w": 1})
    assert tk.load(tmp_path / "s3:" / "m")["w"] == 1


def test_an_offset_that_is_no_sequence_is_named():
    with pytest.raises(TypeError, match="offset need an integer for each axis"):
        tk.Sharded(np.ones((2, 2)), shape=(4, 2), offset=2)


def evict(path):
    with open(path, "rb") as data:
        os.posix_fadvise(data.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:], np.s_[:, 5:-5], np.s_[:, : 1 << 18]])
def test_a_read_from_outside_the_page_cache_has_every_value(tmp_path, index):
    values = np.arange(50 << 20, dtype=np.int32).reshape(50, -1)
    path = tk.save(tmp_path / "m", {"values": values})
    evict(f"{path}.data-00000-of-00001")
    assert np.array_equal(tk.open(path).read("values", index), values[index])


def test_a_file_cut_short_under_a_read_from_the_disk_is_an_error_and_not_a_signal(tmp_path):
    path = tk.save(tmp_path / "m", {"values": np.arange(50 << 20, dtype=np.int32)})
    data = f"{path}.data-00000-of-00001"
    with tk.open(path) as reader:
        os.truncate(data, 100 << 20)
        evict(data)
        with pytest.raises(tk.CorruptError, match="tensor 'values'"):
            reader.read("values")


def test_a_loaded_array_outlives_the_others(tmp_path):
    sizes = {"small": 10, "middling": 5000, "large": 1 << 20}
    path = tk.save(tmp_path / "m", {name: np.arange(size) for name, size in sizes.items()})
    kept = {name: tk.load(path)[name] for name in sizes}
    np.testing.assert_equal(kept, {name: np.arange(size) for name, size in sizes.items()})


def test_a_reader_is_a_lazy_mapping(tmp_path):
    with tk.open(tk.save(tmp_path / "m", {"b": 1, "a": np.ones((2, 3), np.float16)})) as reader:
        assert list(reader) == ["a", "b"]
        assert reader.info("a") == tk.TensorInfo("a", "float16", (2, 3), 12)
        assert reader.get("c", 5) == 5
        assert list(reader.read_many(["b"])) == ["b"]
    with pytest.raises(tk.InvalidArgumentError, match="closed"):
        reader["a"]

    (tmp_path / "m.data-00000-of-00001").unlink()
    reader = tk.open(tmp_path / "m")
    assert "a" in reader
    with pytest.raises(FileNotFoundError, match=r"m\.data-00000-of-00001: tensor 'a'"):
        reader.get("a")


def test_a_mapped_load_is_the_files_own_pages_where_they_are_aligned(tmp_path):
    values = {
        "first": np.arange(4.0),
        "byte": np.uint8(1),
        "misaligned": np.arange(3.0),
        "text": np.array(b"x", object),
    }
    mapped = tk.load(tk.save(tmp_path / "m", values), mmap=True)
    assert {name: bits(array) for name, array in mapped.items()} == {name: bits(one) for name, one in values.items()}
    assert all(array.flags.aligned and not array.flags.writeable for array in mapped.values())
    with (tmp_path / "m.data-00000-of-00001").open("r+b") as data:
        data.write(np.float64(9).tobytes())
    assert mapped["first"][0] == 9
    with pytest.raises(tk.CorruptError):
        tk.load(tmp_path / "m", mmap=True)


def test_errors_are_also_the_builtins_that_a_caller_would_catch(tmp_path):
    reader = tk.open(tk.save(tmp_path / "m", {"kernel": 1}))
    with pytest.raises(KeyError, match="did you mean 'kernel'"):
        reader["kernal"]
    with pytest.raises(FileNotFoundError):
        tk.open(tmp_path / "absent")
    with pytest.raises(tk.IoError, match=r"m\.index") as caught:
        tk.save(tmp_path / "m.index" / "below", {})
    assert caught.value.errno == errno.ENOTDIR
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    (tmp_path / "m.index").write_bytes(b"\1" * 100)
    with pytest.raises(ValueError, match=r"m\.index") as caught:
        tk.open(tmp_path / "m")
    assert caught.type is tk.CorruptError


def test_other_threads_run_during_a_save_and_ctrl_c_leaves_the_old_checkpoint(tmp_path):
    path = tk.save(tmp_path / "m", {"x": 1})
    before = sorted(tmp_path.iterdir())

    def interrupt_once_writing():
        while not (tmp_path / "m.data-00000-of-00002").exists():
            pass
        os.kill(os.getpid(), signal.SIGINT)

    watcher = threading.Thread(target=interrupt_once_writing, daemon=True)
    watcher.start()
    with pytest.raises(KeyboardInterrupt):
        tk.save(path, {"x": np.broadcast_to(np.float32(1), (2**30,))})
    watcher.join()
    assert sorted(tmp_path.iterdir()) == before
    assert tk.load(path)["x"] == 1


def test_memory_beyond_the_tensors_stays_small(tmp_path, command):
    measure = """
        import resource, sys, numpy as np, tensorkeep as tk
        size = 400 * 2**20
        tk.save(sys.argv[1], {"x": np.broadcast_to(np.arange(1024.0), (size // 8192, 1024))}, durable=False)
        peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        after_save = peak()
        tk.load(sys.argv[1])
        print(max(after_save, peak() - size))
    """
    assert int(run_python(measure, tmp_path / "m").stdout) < 128 * 2**20
    for call in (["verify", tmp_path / "m"], ["convert", tmp_path / "m", tmp_path / "copy"]):
        timed = subprocess.run(["/usr/bin/time", "-f", "%M", command.path, *call], capture_output=True, check=True)
        assert 1024 * int(timed.stderr.split()[-1]) < 256 * 2**20


def test_importing_the_package_imports_no_framework_and_the_command_no_numpy(fixtures):
    result = run_python(
        """
        import sys
        from tensorkeep.__main__ import main
        assert main() == 0 and "numpy" not in sys.modules
        from tensorkeep import *
        assert train.Saver and not {"tensorflow", "torch", "jax", "fsspec", "mpi4py"} & sys.modules.keys()
        """,
        "ls",
        fixtures / "tf2.19-v2-manager",
    )
    assert result.returncode == 0, result.stderr
    assert "save_counter" in result.stdout


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("order", ["tensorkeep, torch, tensorflow", "torch, tensorflow, tensorkeep"])
def test_the_package_loads_before_or_after_the_frameworks(tmp_path, order):
    result = run_python(
        f"""
        import {order}
        tensorkeep.save("m", {{"größe": torch.ones(2), "other": tensorflow.ones(3)}})
        tensorkeep.convert("m", "copy", include=["gr.*"])
        assert tensorflow.strings.regex_full_match("ab", "a.")
        print(tensorflow.train.load_variable("copy", "größe"))
        """,
        cwd=tmp_path,
    )
    assert result.stdout == "[1. 1.]\n", result.stderr

"""safetensors and npz, judged by the libraries that define them."""

import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tensorkeep as tk
from samples import assert_same_arrays

NUMPY_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMPY_DTYPES += ["bool", "float16", "float32", "float64", "complex64"]


def varied_arrays():
    random = np.random.default_rng(1)
    arrays = {name: (random.random((3, 5)) * 100 - (name == "bool") * 50).astype(name) for name in NUMPY_DTYPES}
    return arrays | {
        "scalar": np.array(2.5, np.float32),
        "empty": np.zeros((0, 4), np.int32),
        'größe/"quoted"\\\n': np.arange(3, dtype=np.int8),
        "large": random.random((1025, 1024), np.float32),
    }


def test_the_reference_library_reads_our_file_and_we_read_its(tmp_path):
    arrays = varied_arrays()
    assert_same_arrays(safetensors.numpy.load_file(tk.save(tmp_path / "ours.safetensors", arrays)), arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "theirs.safetensors", metadata={"note": "x"})
    assert_same_arrays(tk.load(tmp_path / "theirs.safetensors"), arrays)
    assert_same_arrays(tk.load(tmp_path / "ours.safetensors", mmap=True), arrays)
    with tk.open(tmp_path / "theirs.safetensors") as opened:
        np.testing.assert_array_equal(opened.read("large", np.s_[500:600, 3:9]), arrays["large"][500:600, 3:9])


def test_narrow_floats_reach_pytorch_and_come_back(tmp_path, torch):
    import safetensors.torch

    names = ["bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    arrays = {name: np.array([0.5, -3, 12], getattr(ml_dtypes, name)) for name in names}
    tensors = safetensors.torch.load_file(tk.save(tmp_path / "ours.safetensors", arrays))
    for name in names:
        assert (tensors[name].dtype, tensors[name].float().tolist()) == (getattr(torch, name), [0.5, -3, 12])
    safetensors.torch.save_file(tensors, tmp_path / "theirs.safetensors")
    assert_same_arrays(tk.load(tmp_path / "theirs.safetensors"), arrays)


def test_a_sharded_checkpoint_is_laid_out_as_hugging_face_does_it(tmp_path):
    arrays = varied_arrays()
    assert tk.save(tmp_path / "model.safetensors", arrays, shards=3) == str(tmp_path / "model.safetensors.index.json")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in arrays.values())
    assert set(index["weight_map"].values()) == {f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)}
    found = {name: safetensors.numpy.load_file(tmp_path / file)[name] for name, file in index["weight_map"].items()}
    assert_same_arrays(found, arrays)
    assert safetensors.safe_open(tmp_path / "model-00001-of-00003.safetensors", "np").metadata()["format"] == "pt"


def test_an_index_may_be_foreign_or_reformatted(tmp_path):
    arrays = {"a": np.arange(3), "b": np.arange(4.0)}
    for name, array in arrays.items():
        safetensors.numpy.save_file({name: array}, tmp_path / f"{name}.safetensors")
    foreign = tmp_path / "foreign.safetensors.index.json"
    foreign.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in arrays}}))
    assert_same_arrays(tk.load(foreign), arrays)

    ours = tmp_path / "ours.safetensors.index.json"
    tk.save(ours, arrays, shards=2)
    text = json.dumps(json.loads(ours.read_text()), indent="\t", sort_keys=True)
    ours.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_same_arrays(tk.load(ours), arrays)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\r\n// Shards.\r\n"weight_map": {}}', "line 2: '// Shards.'"),
        ('{"weight_map": {\n"a": "a.safetensors",\n}}', "just before line 3: '}}'"),
        ('{"weight_map": {\n', "ends too soon"),
    ],
)
def test_a_slip_in_an_edited_index_is_pointed_out(tmp_path, text, cause):
    index = tmp_path / "model.safetensors.index.json"
    index.write_bytes(text.encode())
    with pytest.raises(tk.CorruptError, match=cause):
        tk.open(index)


def test_checksums_that_another_program_copied_do_not_condemn_its_file(tmp_path):
    path = tk.save(tmp_path / "model.safetensors", {"w": np.zeros(4)})
    metadata = safetensors.safe_open(path, "np").metadata()
    safetensors.numpy.save_file({"w": np.ones(4)}, tmp_path / "tuned.safetensors", metadata=metadata)
    assert_same_arrays(tk.load(tmp_path / "tuned.safetensors"), {"w": np.ones(4)})


def test_numpy_reads_our_npz(tmp_path):
    arrays = varied_arrays() | {"complex128": np.array([1j]), "strided": np.arange(12).reshape(3, 4).T}
    path = tk.save(tmp_path / "model.npz", arrays)
    assert zipfile.ZipFile(path).testzip() is None
    assert_same_arrays(dict(np.load(path)), arrays)
    assert dict(np.load(tk.save(tmp_path / "nothing.npz", {}))) == {}


def test_npz_holds_more_arrays_than_a_classic_zip(tmp_path):
    path = tk.save(tmp_path / "many.npz", {f"w{n}": np.array(n) for n in range(66_000)}, durable=False)
    with np.load(path) as archive:
        assert (len(archive.files), archive["w65999"]) == (66_000, 65_999)


@pytest.mark.slow
def test_npz_holds_an_array_past_4_gib(tmp_path):
    huge = np.broadcast_to(np.arange(2**20, dtype=np.int32), (1025, 2**20))
    path = tk.save(tmp_path / "huge.npz", {"huge": huge, "last": np.arange(3)}, durable=False)
    with np.load(path) as archive:
        assert archive["last"].tolist() == [0, 1, 2]
        assert np.array_equal(archive["huge"], huge)
    (tmp_path / "huge.npz").unlink()


@pytest.mark.parametrize(
    ("file", "tensors", "named"),
    [
        ("m.safetensors", {"text": b"x", "z": np.array(1j)}, "'text' .it is string., 'z' .it is complex128."),
        ("m.safetensors", {"__metadata__": 1}, "reserves"),
        ("m.safetensors", {"\udcff": 1}, "not UTF-8"),
        ("m.npz", {"w": np.zeros(1, ml_dtypes.bfloat16)}, "'w' .it is bfloat16."),
        ("m.npz", {"a\0b": 1}, "NUL"),
        ("m.npz", {"a": 1, "a.npy": 2}, "both 'a' and 'a.npy'"),
    ],
)
def test_what_a_format_cannot_hold_is_named_and_nothing_is_written(tmp_path, file, tensors, named):
    with pytest.raises(tk.UnsupportedError, match=named):
        tk.save(tmp_path / file, tensors)
    assert list(tmp_path.iterdir()) == []

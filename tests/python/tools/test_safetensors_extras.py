"""The narrowest floats of safetensors, and its metadata. The safetensors library judges what is written."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")

NARROW = {
    "F4": ("float4_e2m1fn", 4),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
    "F8_E8M0": ("float8_e8m0fnu", 8),
}


def write_file(path, word, shape, data):
    header = json.dumps({"x": {"dtype": word, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


@pytest.mark.parametrize("word", NARROW)
@pytest.mark.parametrize("shape", [[0], [4, 3], [3004, 3001]])
def test_narrow_floats_are_listed_verified_and_copied(tmp_path, word, shape):
    dtype, bits = NARROW[word]
    data = np.random.default_rng(0).bytes(int(np.prod(shape)) * bits // 8)
    source = write_file(tmp_path / "m.safetensors", word, shape, data)
    listed = tk.list_tensors(source).tensors["x"]
    assert (listed.dtype, listed.shape) == (dtype, tuple(shape))
    assert tk.verify(source).ok
    copy = tmp_path / "copy.safetensors"
    tk.convert(source, copy, rename={"x": "y"})
    assert safetensors.deserialize(copy.read_bytes()) == [("y", {"dtype": word, "shape": shape, "data": data})]
    assert (tk.verify(copy).ok, tk.verify(copy).unchecked) == (True, 0)
    if data:
        whole = tk.load(copy, mmap=True)["y"].view(np.uint8)
        np.testing.assert_array_equal(tk.open(copy).read("y", np.s_[1:, 1:3]).view(np.uint8), whole[1:, 1:3])
        damaged = bytearray(copy.read_bytes())
        damaged[-1] ^= 1
        copy.write_bytes(damaged)
        assert not tk.verify(copy).ok


def test_the_first_f4_value_is_in_the_low_bits(tmp_path):
    assert tk.load(write_file(tmp_path / "m.safetensors", "F4", [2], b"\x72"))["x"].tolist() == [1, 6]


@pytest.mark.parametrize("dtype", [dtype for dtype, _ in NARROW.values()])
def test_narrow_floats_have_the_values_that_ml_dtypes_gives_them(tmp_path, dtype):
    kind = getattr(ml_dtypes, dtype)
    every = np.arange(2 ** ml_dtypes.finfo(kind).bits, dtype=np.uint8).view(kind)
    wide = tk.convert(tk.save(tmp_path / "m.safetensors", {"x": every}), tmp_path / "wide", cast="float32").path
    np.testing.assert_array_equal(tk.load(wide)["x"], every.astype(np.float32))
    assert tk.diff(tk.convert(wide, tmp_path / "back.safetensors", cast=dtype).path, tmp_path / "m.safetensors").same
    between = np.linspace(0.01, 6, 1000, dtype=np.float32)
    rounded = tk.convert(tk.save(tmp_path / "between", {"x": between}), tmp_path / "n.safetensors", cast=dtype).path
    np.testing.assert_array_equal(tk.load(rounded)["x"], between.astype(kind))


def test_what_a_format_has_no_room_for_is_refused(tmp_path):
    with pytest.raises(tk.UnsupportedError, match="3 values of float4_e2m1fn end within a byte"):
        tk.save(tmp_path / "m.safetensors", {"x": np.ones(3, ml_dtypes.float4_e2m1fn)})
    with pytest.raises(tk.CorruptError, match="end within a byte"):
        tk.open(write_file(tmp_path / "odd.safetensors", "F4", [3], b"ab"))
    scales = {"x": np.ones(2, ml_dtypes.float8_e8m0fnu)}
    with pytest.raises(tk.UnsupportedError, match="TensorFlow has no float8_e8m0fnu"):
        tk.save(tmp_path / "m", scales)
    with pytest.raises(tk.UnsupportedError, match="v2 cannot hold 'x'"):
        tk.convert(tk.save(tmp_path / "s.safetensors", scales), tmp_path / "m", dry_run=True)


@pytest.mark.parametrize("shards", [1, 2])
def test_metadata_is_kept(tmp_path, shards):
    metadata = {"format": "flax", "licence": 'é "quoted"\n', "": ""}
    safetensors.numpy.save_file({"a": np.ones(2), "b": np.ones(2)}, tmp_path / "m.safetensors", metadata)
    first = tk.convert(tmp_path / "m.safetensors", tmp_path / "first.safetensors", cast="float16").path
    assert tk.verify(tk.convert(first, tmp_path / "out" / "m.safetensors", shards=shards).path).ok
    files = list((tmp_path / "out").glob("*.safetensors"))
    assert len(files) == shards
    for file in files:
        found = safetensors.safe_open(file, "np").metadata()
        assert {key: value for key, value in found.items() if not key.startswith("tensorkeep.")} == metadata

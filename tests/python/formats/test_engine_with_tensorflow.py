"""TensorFlow reads what we write, we read what it writes, and where it can be the bytes are the same."""

import hashlib
import json
import struct
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from samples import DTYPES, JOINED_BY_TENSORFLOW, bits, files_in, sample, tf_restore, tf_save

CASES = sorted(path.parent.name for path in (Path(__file__).parents[2] / "fixtures").glob("*/expected.json"))
SHAPES = [(), (0,), (2, 0, 3), (5,), (3, 4, 2)]


def digest(array):
    if array.dtype == object:
        return hashlib.sha256(b"".join(struct.pack("<Q", len(text)) + text for text in array.flat)).hexdigest()
    return hashlib.sha256(array.tobytes()).hexdigest()


@pytest.mark.parametrize("case", CASES)
def test_each_fixture_loads_and_survives_being_saved_again(fixtures, tmp_path, case):
    expected = json.loads((fixtures / case / "expected.json").read_text())
    original = fixtures / case / expected["open"]
    for path in (original, tk.save(tmp_path / "again", tk.load(original))):
        with tk.open(path) as reader:
            assert reader.keys() == expected["tensors"].keys()
            for name, tensor in expected["tensors"].items():
                assert (reader.info(name).dtype, list(reader[name].shape)) == (tensor["dtype"], tensor["shape"])
                assert tensor["sha256"] in (None, digest(reader[name])), name


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_written_as_savev2_writes_it_and_read_by_both(tf, tmp_path, dtype):
    arrays = {f"{9 - index}/x": sample(dtype, shape, index) for index, shape in enumerate(SHAPES)}
    ours = tk.save(tmp_path / "ours/m", arrays)
    tf_save(tf, tmp_path / "theirs/m", [(name, "", dtype, array) for name, array in arrays.items()])
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")
    for name, array in tk.load(tmp_path / "theirs/m").items():
        assert bits(array) == bits(arrays[name]) == bits(tf_restore(tf, ours, name, dtype))


def test_an_index_of_many_blocks_equals_savev2s(tf, tmp_path):
    random = np.random.default_rng(1)
    arrays = {random.bytes(random.integers(1, 150)).hex(): np.float32(index) for index in range(6000)}
    arrays["k" * 600_000] = np.float32(1)
    tk.save(tmp_path / "ours/m", arrays)
    tf_save(tf, tmp_path / "theirs/m", [(name, "", "float32", array) for name, array in arrays.items()])
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")


@pytest.mark.parametrize("shards", [1, 3, 7])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tensorflow_reads_our_slices_and_shards(tf, tmp_path, dtype, shards):
    whole = sample(dtype, (300, 4))
    boxes = [(70, 230, 1, 3), (0, 70, 0, 4), (70, 230, 0, 1)]
    pieces = {f"300 4 {a},{m}:{b},{n}": (whole[a : a + m, b : b + n], (a, b)) for a, m, b, n in boxes}
    parts = [tk.Sharded(local, shape=whole.shape, offset=offset) for local, offset in pieces.values()]
    ours = tk.save(tmp_path / "ours/m", {"x": parts}, shards=shards, durable=False)
    for spec, (local, _) in pieces.items():
        assert bits(tf_restore(tf, ours, "x", dtype, spec)) == bits(local)
    if dtype in JOINED_BY_TENSORFLOW:
        assert bits(tf_restore(tf, ours, "x", dtype)) == bits(whole)
    if shards == 1:
        tf_save(tf, tmp_path / "theirs/m", [("x", spec, dtype, local.copy()) for spec, (local, _) in pieces.items()])
        assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")


def test_a_size_limit_slices_only_what_tensorflow_can_join(tf, tmp_path):
    arrays = {dtype: sample(dtype, (8, 8)) for dtype in DTYPES}
    ours = tk.save(tmp_path / "m", arrays, max_shard_bytes=48, durable=False)
    assert len(list(tmp_path.iterdir())) > 2 * len(DTYPES)
    for dtype, array in arrays.items():
        assert bits(tf_restore(tf, ours, dtype, dtype)) == bits(array)


def test_large_pieces_with_chunk_checksums_survive_tensorflows_reader_and_merge(tf, tmp_path):
    arrays = {"odd": sample("uint8", (3,)), "large": sample("float32", (1500, 1000))}
    ours = tk.save(tmp_path / "part", arrays)
    assert bits(tf_restore(tf, ours, "large", "float32")) == bits(arrays["large"])
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[ours], destination_prefix=str(tmp_path / "m"), delete_old_dirs=False
    )
    with (tmp_path / "m.data-00000-of-00001").open("r+b") as data:
        data.seek(-8, 2)
        data.write(b"damaged!")
    with tk.open(tmp_path / "m") as reader:
        assert bits(reader.read("large", np.s_[:10])) == bits(arrays["large"][:10])
        with pytest.raises(tk.CorruptError):
            reader.read("large", -1)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int16", "bool", "string"])
def test_any_part_of_a_large_piece_that_tensorflow_wrote(tf, tmp_path, version, dtype):
    whole = sample(dtype, (90, 900) if dtype == "string" else (1500, 3000 if dtype == "bool" else 1500))
    path = tmp_path / "m"
    if version == "v1":
        tf.raw_ops.Save(filename=str(path), tensor_names=["x"], data=[tf.constant(whole)])
    else:
        tf_save(tf, path, [("x", "", dtype, whole)])
    with tk.open(path) as reader:
        assert reader.format == version
        for index in (np.s_[40:43], np.s_[:, 5:9], np.s_[-1, -1, ...], np.s_[...]):
            assert bits(reader.read("x", index)) == bits(whole[index])

    data = path if version == "v1" else tmp_path / "m.data-00000-of-00001"
    damaged = bytearray(data.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    data.write_bytes(damaged)
    with pytest.raises(tk.CorruptError, match="tensor 'x'"):
        tk.open(path).read("x", 0)


def test_a_saved_iterator_still_restores_after_we_copy_it(tf, tmp_path):
    iterator = iter(tf.data.Dataset.range(10).shuffle(10, seed=1))
    next(iterator)
    theirs = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "theirs"))
    rest = [int(value) for value in iterator]
    ours = tk.save(tmp_path / "ours", tk.load(theirs))
    tf.train.Checkpoint(iterator=iterator).read(ours).assert_consumed()
    assert [int(value) for value in iterator] == rest


def test_a_big_endian_bundle_reads_the_same_for_both(tf, tmp_path):
    from tensorflow.core.protobuf import tensor_bundle_pb2

    def crc(data):
        value = 0xFFFFFFFF
        for byte in data:
            value ^= byte
            for _ in range(8):
                value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
        value ^= 0xFFFFFFFF
        return ((value >> 15 | value << 17) + 0xA282EAD8) % 2**32

    def block(entries):
        body = b"".join(bytes([0, len(key), len(value)]) + key + value for key, value in entries)
        body += struct.pack("<II", 0, 1) + b"\0"
        return body + struct.pack("<I", crc(body))

    def entry(dtype, **fields):
        return tensor_bundle_pb2.BundleEntryProto(
            dtype=dtype, shape={"dim": [{"size": 2}]}, **fields
        ).SerializeToString()

    numbers = np.array([1 + 2j, 3 - 4j], ">c8").tobytes()
    lengths = struct.pack(">II", 2, 1)
    checked = struct.pack(">I", crc(lengths)) + b"abc"
    data = block(
        [
            (b"", tensor_bundle_pb2.BundleHeaderProto(num_shards=1, endianness=1).SerializeToString()),
            (b"c", entry(8, size=16, crc32c=crc(numbers))),
            (b"s", entry(7, offset=16, size=9, crc32c=crc(lengths + checked))),
        ]
    )
    meta, index = block([]), block([(b"t", bytes([0, len(data) - 5]))])
    handles = bytes([len(data), len(meta) - 5, len(data) + len(meta), len(index) - 5]).ljust(40, b"\0")
    (tmp_path / "m.index").write_bytes(data + meta + index + handles + struct.pack("<Q", 0xDB4775248B80FB57))
    (tmp_path / "m.data-00000-of-00001").write_bytes(numbers + b"\2\1" + checked)

    ours = tk.load(tmp_path / "m")
    assert ours["c"].tolist() == tf_restore(tf, tmp_path / "m", "c", "complex64").tolist() == [1 + 2j, 3 - 4j]
    assert ours["s"].tolist() == tf_restore(tf, tmp_path / "m", "s", "string").tolist() == [b"ab", b"c"]


@pytest.mark.slow
def test_a_tensor_over_4_gib_goes_to_tensorflow_and_back(tf, tmp_path):
    large = np.arange(2**30 + 4097, dtype=np.uint32).view(np.int32)
    ours = tk.save(tmp_path / "ours", {"x": large, "after": np.int8(7)}, durable=False)
    (tensor,) = tf.raw_ops.RestoreV2(prefix=ours, tensor_names=["x"], shape_and_slices=[""], dtypes=[tf.int32])
    assert tf_restore(tf, ours, "after", "int8") == 7
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "theirs"), tensor_names=["x"], shape_and_slices=[""], tensors=[tensor])
    del tensor
    for path in (ours, tmp_path / "theirs"):
        with tk.open(path) as reader:
            assert np.array_equal(reader.read("x", np.s_[-5000:]), large[-5000:])
            assert np.array_equal(reader["x"], large)

"""`diff` and `average`, against NumPy."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tensorkeep as tk
from samples import DTYPES, bits, files_in, sample, tf_restore


@pytest.fixture
def save(tmp_path):
    return lambda name, tensors, **options: tk.save(tmp_path / name, tensors, durable=False, **options)


def test_the_same_values_agree_in_every_format_and_split(command, save):
    tensors = {name: sample(name, (50, 7)) for name in ["float32", "float64", "int64", "bool"]} | {"none": np.zeros(0)}
    paths = [
        save("v2", tensors, max_shard_bytes=1000),
        save("v1", tensors, format="v1"),
        save("m.safetensors", tensors),
    ]
    for a in paths:
        for b in paths:
            result = command("diff", a, b)
            assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "The same in 5 tensors")


def test_names_shapes_dtypes_and_values_are_reported(command, save):
    a = save(
        "a", {"only_a": 1, "shape": np.ones(2), "dtype": np.ones(2), "w": np.ones((2, 3)), "s": [b"x", b"y"], "ok": 1}
    )
    w = np.array([[1, 1.25, 1], [1, 1, 2]])
    b = save("b", {"only_b": 1, "shape": np.ones(3), "dtype": np.ones(2, "f2"), "w": w, "s": [b"x", b"z"], "ok": 1})
    result = command("diff", a, b)
    assert result.returncode == 1
    assert result.stdout.splitlines()[2:] == [
        "dtype: dtype float64 in A, float16 in B; the values agree",
        "only_a: only in A: int64 []",
        "only_b: only in B: int64 []",
        "s: 1 of 2 values different; the first at [1]",
        "shape: shape [2] in A, [3] in B",
        "w: 2 of 6 values different; largest difference 1 at [1, 2]; largest relative 0.5",
        "Different in 6 of 7 tensors; largest difference 1",
    ]
    printed = json.loads(command("diff", a, b, "--json").stdout)["differences"]
    assert printed["w"]["values"] == {"differing": 2, "largest": 1, "largest_relative": 0.5, "position": 5}
    assert command("diff", a, b, "--include", "w|dtype", "--atol", "1", "--ignore-dtypes").returncode == 0
    assert [command("diff", a, b, wrong).returncode for wrong in ["--atol=-1", "--include=none"]] == [2, 2]


@pytest.mark.parametrize(
    "dtypes", [("f4", "f4"), ("f8", "f4"), ("f2", ml_dtypes.bfloat16), ("c8", "c16"), ("i4", "f4")]
)
@pytest.mark.parametrize("size", [1, 1027, 1_200_003])
def test_differences_are_numpys(save, dtypes, size):
    random = np.random.default_rng(size)
    base = 100 * random.standard_normal(size)
    arrays = [(base + random.standard_normal(size) * (1j if "c8" in dtypes else 1)).astype(dtype) for dtype in dtypes]
    report = tk.diff(save("a", {"x": arrays[0]}), save("b", {"x": arrays[1]}), atol=1e-3, rtol=1e-4)
    a, b = (array.astype(np.complex128) for array in arrays)
    found = report.differences["x"]
    assert (found.differing, found.position) == ((~np.isclose(a, b, 1e-4, 1e-3)).sum(), abs(a - b).argmax())
    with np.errstate(divide="ignore"):
        assert (found.largest, found.largest_relative) == pytest.approx((abs(a - b).max(), (abs(a - b) / abs(b)).max()))


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_changed_element_of_any_dtype_is_found(save, dtype):
    a = sample(dtype, (2100,))
    b = a.copy()
    a[2050], b[2050] = (b"a", b"b") if dtype == "string" else (0, 1)
    assert tk.diff(save("a", {"x": a}), save("same", {"x": a})).same
    found = tk.diff(save("a", {"x": a}), save("b", {"x": b})).differences["x"]
    assert (found.differing, found.position) == (1, 2050)


@pytest.mark.parametrize("length", [1, 4096])
def test_special_values_compare_as_numbers_do(save, length):
    def differing(a, b, **tolerances):
        pair = [save(name, {"x": np.full(length, value)}) for name, value in [("a", a), ("b", b)]]
        return not tk.diff(*pair, ignore_dtypes=True, **tolerances).same

    assert not any(differing(a, b) for a, b in [(np.nan, -np.nan), (0.0, -0.0), (np.inf, np.float32("inf")), (1, 1.0)])
    assert all(differing(a, b, atol=1e300, rtol=1) for a, b in [(np.nan, 1.0), (1.0, np.inf), (np.inf, -np.inf)])
    assert all(
        differing(a, b) for a, b in [(2**62, 2**62 + 1), (-1, np.uint64(2**64 - 1)), (2**53 + 1, 2.0**53), ("1", 1)]
    )


def test_damage_is_never_taken_for_agreement(command, save):
    path = save("a", {"x": np.ones(10)})
    with open(f"{path}.data-00000-of-00001", "r+b") as data:
        data.write(b"\1")
    assert "checksum" in command("diff", path, path).stderr


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "float8_e4m3fn"])
def test_tensorflow_reads_means_summed_in_float64(tf, save, tmp_path, dtype):
    random, numpy_dtype = np.random.default_rng(0), np.dtype(getattr(ml_dtypes, dtype, dtype))
    scale = 100 + 3j if "complex" in dtype else 100
    inputs = [(random.uniform(-1, 1, (7, 100_003)) * scale).astype(numpy_dtype) for _ in range(3)]
    paths = [
        save(f"in{n}", {"w": w, "step": n, "tag": f"run{n}", "on": n == 2}, shards=n + 1) for n, w in enumerate(inputs)
    ]
    result = tk.average(paths, tmp_path / "mean")
    total = sum(w.astype(np.complex128 if "complex" in dtype else np.float64) for w in inputs)
    expected = (total.view(np.float64) / 3).view(total.dtype).astype(numpy_dtype)
    assert np.array_equal(tf_restore(tf, result.path, "w", dtype), expected)
    assert [tf.train.load_variable(result.path, name) for name in ["step", "tag", "on"]] == [2, b"run2", True]
    assert (result.averaged, result.copied) == (1, 3)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
def test_any_number_of_sources_is_summed_in_order(save, tmp_path, count, dtype):
    shapes = {"one_checksum": (768, 768), "many_checksums": (2900, 768), "odd": (1025,), "scalar": (), "none": (0, 3)}
    random, scale = np.random.default_rng(0), 100 + 3j if "complex" in dtype else 100
    inputs = [
        {name: np.asarray((random.random(shape) - 0.5) * scale, dtype) for name, shape in shapes.items()}
        for _ in range(count)
    ]
    paths = [save(f"in{n}", tensors) for n, tensors in enumerate(inputs)]
    means = tk.load(tk.average(paths, tmp_path / "mean", durable=False, threads=12).path)
    for name, shape in shapes.items():
        total = sum(tensors[name].ravel().astype(np.result_type(dtype, np.float64)) for tensors in inputs)
        expected = (total.view(np.float64) / count).view(total.dtype).astype(dtype).reshape(shape)
        assert bits(means[name]) == bits(expected), name


def test_the_sum_neither_overflows_nor_drops_small_terms(save, tmp_path):
    rows = np.array([[3e38, 1e8, -0.0], [3e38, 3, -0.0], [3e38, -1e8, -0.0]], np.float32)
    path = tk.average([save(f"{n}.safetensors", {"w": row}) for n, row in enumerate(rows)], tmp_path / "mean").path
    assert bits(tk.load(path)["w"]) == bits(np.array([3e38, 1, -0.0], np.float32))


def test_tensorflow_restores_the_mean_of_a_folders_last_checkpoints(tf, command, tmp_path):
    checkpoint = tf.train.Checkpoint(w=tf.Variable(0.0))
    manager = tf.train.CheckpointManager(checkpoint, str(tmp_path / "run"), max_to_keep=None)
    for step in [100, 9, 10, 2]:
        checkpoint.w.assign(step)
        manager.save(step)

    def mean_of_last(count):
        assert command("average", tmp_path / "run", "--last", count, "-o", tmp_path / "mean", "--force").returncode == 0
        checkpoint.restore(str(tmp_path / "mean")).assert_consumed()
        return checkpoint.w.numpy()

    assert mean_of_last(3) == 7
    with pytest.raises(tk.NotFoundError, match="only 4 checkpoints"):
        tk.average(tmp_path / "run", tmp_path / "other", last=5)
    (tmp_path / "run" / "checkpoint").unlink()
    assert mean_of_last(2) == 55
    tk.save(tmp_path / "run" / "best", {"w": 1})
    with pytest.raises(tk.NotFoundError, match="in which order"):
        tk.average(tmp_path / "run", tmp_path / "other", last=2)


def test_average_refuses_before_it_writes(command, save, tmp_path):
    a = save("a", {"w": np.ones(2), "shape": np.ones(2), "dtype": np.ones(2), "extra": 1})
    b = save("b", {"w": np.ones(2), "shape": np.ones(3), "dtype": np.ones(2, "f4"), "new": 1})
    taken, before = save("taken", {"w": 1}), files_in(tmp_path)
    with pytest.raises(tk.MismatchError, match=r"(?s)4 tensors.*'dtype'.*'extra'.*'shape'.*'new'"):
        tk.average([a, b], tmp_path / "mean")
    calls = [("-o", taken), ("-o", a, "--force"), (), ("-o", tmp_path / "mean", "--last", 2)]
    assert [command("average", a, b, "--include", "w", *call).returncode for call in calls] == [1, 2, 2, 2]
    assert files_in(tmp_path) == before


def test_every_tool_streams_a_tensor_larger_than_its_memory(command, save, tmp_path):
    path = save("big", {"x": np.broadcast_to(np.float32(1), (80_000, 1024))})
    measure = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0)[2].ru_maxrss)"
    for call in [
        ["ls", path, "--stats", "--sha256"],
        ["verify", path, "--finite"],
        ["average", *[path] * 4, "-o", tmp_path / "out"],
        ["salvage", path, tmp_path / "out", "--force"],
        ["diff", path, tmp_path / "out"],
    ]:
        result = subprocess.run(
            [sys.executable, "-c", measure, command.path, *call, "--threads=16"], capture_output=True
        )
        assert result.stderr == b""
        assert int(result.stdout.split()[-1]) < 256 * 1024, call

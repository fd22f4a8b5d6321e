"""`ls` and `list_tensors`."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from samples import PLAIN, sample

CASES = sorted(path.parent.name for path in (Path(__file__).parents[2] / "fixtures").glob("*/expected.json"))


@pytest.mark.parametrize("case", CASES)
def test_json_and_digests_are_what_tensorflow_reads(command, fixtures, case):
    expected = json.loads((fixtures / case / "expected.json").read_text())
    listing = json.loads(command("ls", "--json", "--sha256", fixtures / case / expected["open"]).stdout)
    fields = {
        name: {key: entry[key] for key in ("dtype", "shape", "sha256")} for name, entry in listing["tensors"].items()
    }
    assert (listing["format"], fields) == (expected["format"], expected["tensors"])


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_digests_of_tensors_that_take_many_reads(tmp_path, format):
    numbers, words = sample("int32", (3, 900_001)), np.array([b"%d" % n * 9 for n in range(150_000)], object)
    listed = tk.list_tensors(tk.save(tmp_path / "m", {"n": numbers, "s": words}, format=format), sha256=True).tensors
    assert listed["n"].sha256 == hashlib.sha256(numbers).hexdigest()
    assert listed["s"].sha256 == hashlib.sha256(b"".join(len(w).to_bytes(8, "little") + w for w in words)).hexdigest()


@pytest.fixture
def trained(tmp_path):
    kernel = np.ones((2, 3), np.float32)
    slots = dict.fromkeys(["w", "w/Adam", "w/Adam_1", "w/ExponentialMovingAverage", "adam_head/w"], kernel)
    return tk.save(tmp_path / "model", slots | {"global_step": np.int64(7), "beta1_power": np.float32(0.5)})


def test_the_table_has_totals_and_needs_no_data_file(command, trained):
    os.remove(f"{trained}.data-00000-of-00001")
    lines = command("ls", trained, "--include", "w.*", "--exclude", ".*/.*").stdout.splitlines()
    assert lines == [
        "NAME  DTYPE    SHAPE   SIZE",
        "w     float32  [2, 3]  24 B",
        "",
        f"1 of 7 tensors, 6 elements, 24 B in {trained} (v2)",
    ]
    assert "data-00000-of-00001 is missing" in command("ls", trained).stderr
    assert "whole name" in command("ls", trained, "--include", "Adam").stderr
    assert command("ls", trained, "--include", "(").returncode == 2
    assert command("ls", trained, "--sha256").returncode == 1


def test_bytes_are_totalled_by_role(command, trained):
    expected = {"weights": 48, "optimizer": 52, "moving averages": 24, "other": 8}
    assert {role: total.nbytes for role, total in tk.list_tensors(trained, roles=True).by_role.items()} == expected
    printed = json.loads(command("ls", trained, "--roles", "--json").stdout)
    assert {role: total["bytes"] for role, total in printed["by_role"].items()} == expected
    assert "optimizer        3 tensors  13 elements  52 B" in command("ls", trained, "--roles").stdout


def test_a_name_cannot_drive_the_terminal_and_survives_json(command, tmp_path):
    names = ["\x1b[2J", "a\nb", "\udcff", "\udcfeé\udcc3", "😀"]
    path = tk.save(tmp_path / "m", dict.fromkeys(names, 1))
    assert not {"\x1b", "\udcff"} & set(command("ls", path).stdout)
    assert set(json.loads(command("ls", path, "--json").stdout)["tensors"]) == set(names)


@pytest.mark.parametrize("dtype", [*PLAIN, "bfloat16", "float8_e4m3fn", "int4"])
def test_statistics_are_numpys(tmp_path, dtype):
    values = sample(dtype, (1031, 5))
    if dtype in ("float64", "complex128"):
        values = sample("float32" if dtype == "float64" else "complex64", (1031, 5))
    with np.errstate(all="ignore"):
        values = values.astype(dtype) if dtype in PLAIN else values
        wide = values.astype(np.complex128 if "complex" in dtype else np.float64)
        magnitudes = abs(wide) if "complex" in dtype else wide
    found = tk.list_tensors(tk.save(tmp_path / "m", {"x": values}), statistics=True).tensors["x"].statistics
    finite = magnitudes[np.isfinite(wide)]
    assert (found.nans, found.zeros) == (np.isnan(wide).sum(), (wide == 0).sum())
    assert found.infinities == wide.size - finite.size - found.nans
    assert (found.minimum, found.maximum, found.mean, found.deviation) == pytest.approx(
        (finite.min(), finite.max(), finite.mean(), finite.std()), rel=1e-9
    )


def test_statistics_keep_their_precision_across_tiles_and_threads(command, tmp_path):
    values = 1e9 + np.random.default_rng(0).standard_normal(1_500_001)
    path = tk.save(tmp_path / "m", {"x": values, "none": np.zeros(0), "text": "a"})
    one, many = (tk.list_tensors(path, statistics=True, threads=n).tensors for n in (1, 4))
    assert one["x"] == many["x"]
    assert one["x"].statistics.deviation == pytest.approx(values.std(), rel=1e-7)
    printed = json.loads(command("ls", path, "--stats", "--json").stdout)["tensors"]
    assert (printed["none"]["statistics"]["mean"], printed["text"]["statistics"]) == (None, None)
    assert command("ls", path, "--stats").stdout.split()[4:8] == ["MIN", "MAX", "MEAN", "STD"]


@pytest.mark.parametrize("size", [1e200, 1.7e308, 1e-200])
@pytest.mark.parametrize("repeats", [1, 3000])
def test_the_deviation_is_right_where_its_square_is_out_of_range(tmp_path, size, repeats):
    path = tk.save(tmp_path / "m", {"x": np.tile([size, -size], repeats)})
    found = tk.list_tensors(path, statistics=True).tensors["x"].statistics
    assert found.deviation / size == pytest.approx(1)
    assert found.mean / size == pytest.approx(0)


def test_a_missing_safetensors_shard_is_warned_of(command, tmp_path):
    tk.save(tmp_path / "m.safetensors", {"a": 1, "b": 2}, shards=2)
    os.remove(tmp_path / "m-00002-of-00002.safetensors")
    assert "m-00002-of-00002.safetensors" in command("ls", tmp_path).stderr

"""`.npy` and `.npz`, judged by NumPy."""

import zipfile

import ml_dtypes
import numpy as np
import pytest
from format_checks import assert_holds, damage, numbers

import tensorkeep as tk
from samples import assert_same_arrays

ARRAYS = {
    dtype: numbers(4, 5, dtype=dtype) for dtype in ["?", "i1", "u2", ">i4", "u8", "f2", ">f4", "f8", ">c8", "c16"]
}
ARRAYS |= {
    "scalar": np.array(2.5),
    "none": np.zeros((0, 3), "i2"),
    "fortran": np.asfortranarray(numbers(70, 80, 90, dtype=">f4")),
    "large": numbers(1500, 1000),
    "many axes": numbers(*[1] * 40, 2),
    "a/../größe": numbers(2),
    "bytes": np.array([[b"a", b"b\0c"], [b"", b"d"]], order="F"),
    "text": np.array(["", "aä€😀"], ">U5"),
}


def as_loaded(array):
    if array.dtype.kind in "SU":
        return (np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
    return array.astype(array.dtype.newbyteorder("="))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_has_its_arrays_and_all_are_checked(tmp_path, save):
    with open(tmp_path / "no ending", "wb") as file:
        save(file, **ARRAYS)
    assert_holds(tmp_path / "no ending", {name: as_loaded(array) for name, array in ARRAYS.items()})
    assert tk.verify(tmp_path / "no ending").unchecked == 0


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_an_npy_of_each_version(tmp_path, version):
    for array in (ARRAYS["fortran"], ARRAYS["scalar"], ARRAYS["text"]):
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        assert_holds(tmp_path / "a.npy", {"arr_0": as_loaded(array)})
    assert tk.verify(tmp_path / "a.npy").unchecked == 1


def test_our_own_npz_comes_back_even_if_empty(tmp_path):
    for arrays in ({"a": numbers(3, 2), "b": numbers(4)}, {}):
        assert_holds(tk.save(tmp_path / "ours.npz", arrays), arrays)


def test_arrays_within_pickled_objects_are_found(tmp_path):
    layers = {"conv1": [numbers(3, 3), numbers(3)]}
    np.save(tmp_path / "vgg.npy", layers)
    assert_holds(tmp_path / "vgg.npy", {"conv1/0": numbers(3, 3), "conv1/1": numbers(3)})
    np.savez(tmp_path / "mixed.npz", ragged=np.array([numbers(2), numbers(3)], object), settings={"rate": 0.1})
    with pytest.warns(tk.CheckpointWarning, match="'settings' is skipped"):
        assert_same_arrays(tk.load(tmp_path / "mixed.npz"), {"ragged/0": numbers(2), "ragged/1": numbers(3)})


@pytest.mark.parametrize(
    ("dtype", "named"), [("f4,i4", "named fields"), ("M8[s]", r"M8\[s\]"), (ml_dtypes.bfloat16, "bfloat16")]
)
def test_an_array_without_a_dtype_of_ours_is_listed_and_says_why(tmp_path, dtype, named):
    np.savez(tmp_path / "a.npz", odd=np.zeros(3, dtype), fine=numbers(2))
    with pytest.warns(tk.CheckpointWarning, match="'odd'"):
        assert tk.list_tensors(tmp_path / "a.npz").tensors["odd"].shape == (3,)
    with pytest.raises(tk.UnsupportedError, match=f"'odd'.*{named}"):
        tk.load(tmp_path / "a.npz")
    assert_same_arrays(tk.load(tmp_path / "a.npz", ["fine"]), {"fine": numbers(2)})


def test_a_part_is_checked_against_the_whole_member_unless_declined(tmp_path):
    np.savez(tmp_path / "a.npz", bad=ARRAYS["large"], good=numbers(2))
    damage(tmp_path / "a.npz", ARRAYS["large"])
    with pytest.raises(tk.CorruptError, match=r"'bad'.*checksum"):
        tk.open(tmp_path / "a.npz").read("bad", np.s_[:1])
    first = tk.open(tmp_path / "a.npz", verify_partial_reads=False).read("bad", np.s_[:1])
    np.testing.assert_array_equal(first, ARRAYS["large"][:1])
    assert [(one.kind, one.tensors) for one in tk.verify(tmp_path / "a.npz").problems] == [("damaged", ["bad"])]


def test_what_is_not_read_is_named(tmp_path):
    with open(tmp_path / "two.npy", "wb") as file:
        np.save(file, numbers(2))
        np.save(file, numbers(3))
    with pytest.warns(tk.CheckpointWarning, match="140 bytes follow"):
        tk.open(tmp_path / "two.npy")
    np.savez(tmp_path / "a.npz", a=numbers(2))
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("notes.txt", "text")
    with pytest.warns(tk.CheckpointWarning, match=r"'notes\.txt'"):
        assert list(tk.open(tmp_path / "a.npz")) == ["a"]

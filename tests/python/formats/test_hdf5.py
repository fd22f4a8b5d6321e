"""HDF5, judged by h5py."""

import h5py
import ml_dtypes
import numpy as np
import pytest
from format_checks import assert_holds, damage, numbers

import tensorkeep as tk

DTYPES = ["?", "i1", "u1", "<i2", ">u2", "i4", ">i8", "u8", "f2", "f4", ">f4", "f8", ">f8", "c8", ">c16"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "any name"


def read_by_h5py(path):
    arrays = {}

    def add(name, item):
        if isinstance(item, h5py.Dataset):
            kind = object if item.dtype.kind in "OS" else item.dtype.newbyteorder("=")
            arrays[name] = np.asarray(item[()]).astype(kind)

    with h5py.File(path) as file:
        file.visititems(add)
    return arrays


@pytest.mark.parametrize("user_block", [0, 1024])
def test_every_dtype_and_shape_has_the_values_that_h5py_reads(path, user_block):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        for dtype in DTYPES:
            file[f"numbers/{dtype}"] = numbers(5, 7, dtype=dtype)
        file["scalar"], file["none"] = 2.5, np.zeros((0, 3))
        file["padded"], file["varying"] = np.array([[b"a", b"bcd"], [b"", b"e"]]), ["eins", "zwölf", ""]
        file.create_dataset("never written", (3, 2), "i4", fillvalue=7)
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=numbers(4, 2), dcpl=compact)
    assert_holds(path, read_by_h5py(path))
    assert tk.verify(path).unchecked == len(DTYPES) + 6


@pytest.mark.parametrize(
    "filters", [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True, "fletcher32": True}], ids=str
)
def test_chunks_are_put_together(path, filters):
    with h5py.File(path, "w") as file:
        file.create_dataset("ragged", data=numbers(37, 11, 5), chunks=(4, 3, 2), **filters)
        file.create_dataset("odd bytes", data=numbers(9, dtype="u1"), chunks=(3,), **filters)
        file.create_dataset("large", data=numbers(300, 700, dtype=">f8"), chunks=(200, 700), **filters)
        holes = file.create_dataset("holes", (20, 20), ">i2", chunks=(6, 6), fillvalue=-3, **filters)
        holes[7:9, 5:14] = 1
        file.create_dataset("shrunk", data=numbers(10, 4), chunks=(3, 3), **filters).resize(5, axis=0)
    assert_holds(path, read_by_h5py(path))
    assert tk.verify(path).unchecked == (0 if filters else 5)


def test_a_chunk_that_fails_its_checksum_costs_only_its_tensor(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("bad", data=numbers(8), fletcher32=True)
        file.create_dataset("good", data=numbers(9), fletcher32=True)
    damage(path, numbers(8))
    with pytest.raises(tk.CorruptError, match=r"any name: tensor 'bad'.*checksum"):
        tk.load(path)
    assert tk.salvage(path, path.with_name("rest")).lost == ["bad"]


@pytest.mark.parametrize(
    ("letter", "count"), [("a", 3000), ("ä", 5), ("ä", 40), ("ä" * 150, 2500)], ids=lambda x: str(x)[:4]
)
def test_groups_of_any_size_are_listed_whole(path, letter, count):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("first", data=1)
        group = file.create_group("group")
        for number in range(count):
            group[f"{letter}{number}"] = dataset
    assert set(tk.open(path)) == {"first", *(f"group/{letter}{number}" for number in range(count))}


def test_opaque_pairs_are_bfloat16_only_if_the_file_says_so(path):
    values = numbers(3).astype(ml_dtypes.bfloat16)
    with h5py.File(path, "w") as file:
        file["marked"] = file["unmarked"] = values
        file["marked"].attrs["dtype"] = "bfloat16"
    np.testing.assert_array_equal(tk.open(path)["marked"], values, strict=True)
    with pytest.raises(tk.UnsupportedError, match="opaque"):
        tk.open(path)["unmarked"]


def link_outside(file, secret):
    file["w"] = h5py.ExternalLink(secret, "w")


def store_outside(file, secret):
    file.create_dataset("w", (4,), "u1", external=[(secret, 0, 4)])


def map_outside(file, secret):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource(secret, "w", (4,))
    file.create_virtual_dataset("w", layout)


@pytest.mark.parametrize("reach_out", [link_outside, store_outside, map_outside])
def test_nothing_leads_to_another_file(path, reach_out):
    with h5py.File(path.with_name("secret"), "w") as file:
        file["w"] = np.arange(4, dtype="u1")
    with h5py.File(path, "w") as file:
        reach_out(file, str(path.with_name("secret")))
    with pytest.raises(tk.UnsupportedError, match=r"'w' .* external"):
        tk.open(path)


@pytest.mark.parametrize(
    ("file_options", "options", "named"),
    [
        ({"libver": "latest"}, {}, "libver='latest'"),
        ({"track_order": True}, {}, "track_order"),
        ({}, {"compression": "lzf"}, "'lzf'"),
        ({}, {"scaleoffset": 2}, "'scaleoffset'"),
        ({}, {"dtype": "f4,f4"}, "compound"),
        ({}, {"dtype": np.longdouble}, "unusual number"),
    ],
)
def test_the_rest_of_hdf5_is_refused_by_name(path, file_options, options, named):
    with h5py.File(path, "w", **file_options) as file:
        file.create_dataset("w", data=np.ones(64, options.get("dtype", "f4")), **options)
    with pytest.raises(tk.UnsupportedError, match=named):
        tk.load(path)


def test_links_within_the_file_are_named_and_lead_in_no_circle(path):
    with h5py.File(path, "w") as file:
        file["a/w"] = numbers(2)
        file["a/again"], file["soft"] = file["a"], h5py.SoftLink("/a/w")
    with pytest.warns(tk.CheckpointWarning, match="'a/again', 'soft'"):
        assert list(tk.load(path)) == ["a/w"]


def test_what_lies_before_a_cut_is_salvaged(path):
    with h5py.File(path, "w") as file:
        file["early"], file["late"] = numbers(100), numbers(10_000)
    path.write_bytes(path.read_bytes()[:-100])
    assert {problem.kind for problem in tk.verify(path).problems} == {"cut-short"}
    assert tk.salvage(path, path.with_name("rest")).lost == ["late"]
    assert_holds(path.with_name("rest"), {"early": numbers(100)})


def test_a_cut_that_takes_the_names_of_a_group_leaves_its_values_to_be_salvaged(path):
    arrays = {f"layer{number}/kernel": numbers(300 + number) for number in range(50)}
    with h5py.File(path, "w") as file:
        for number, (name, array) in enumerate(arrays.items()):
            file[f"model/layer_{number}/{name}"] = array
    whole = path.read_bytes()
    assert whole.index(b"layer_0\0layer_1\0") > len(whole) // 2
    path.write_bytes(whole[: len(whole) // 2])
    assert tk.salvage(path, path.with_name("rest")).lost
    saved = tk.load(path.with_name("rest"))
    assert len(saved) > len(arrays) // 4
    for key, array in saved.items():
        assert key.startswith("model/unnamed_")
        np.testing.assert_array_equal(array, arrays[key.split("/", 2)[2]])


def test_limits_on_nesting_and_expansion(path):
    with h5py.File(path, "w") as file:
        file["/".join("g" * 101)] = 1
    with pytest.raises(tk.UnsupportedError, match="limit of 100 levels"):
        tk.open(path)
    with h5py.File(path, "w") as file:
        file.create_dataset("vast", (2**20, 2**20), "f4", chunks=(8, 8))
    with pytest.raises(tk.UnsupportedError, match="limit of 100 times"):
        tk.open(path)

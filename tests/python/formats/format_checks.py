"""What the tests of the read-only formats share."""

import warnings

import numpy as np

import tensorkeep as tk
from samples import assert_same_arrays


def assert_holds(path, expected):
    """The file has just these arrays, whether they are read whole, mapped or in random parts, and it verifies."""
    random = np.random.default_rng(0)
    assert_same_arrays(tk.load(path), expected)
    assert_same_arrays(tk.load(path, mmap=True), expected)
    with tk.open(path) as opened:
        for name, array in expected.items():
            for _ in range(3 if array.size > 1 else 0):
                index = tuple(slice(*sorted(random.choice(size + 1, 2, replace=False))) for size in array.shape)
                np.testing.assert_array_equal(opened.read(name, index), array[index], strict=True, err_msg=name)
    assert tk.verify(path).problems == []


def by_readable_name(path, role=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tk.CheckpointWarning)
        listed = tk.list_tensors(path, roles=True).tensors
        with tk.open(path) as opened:
            return {one.readable_name: opened[key] for key, one in listed.items() if role in (None, one.role)}


def numbers(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).random(shape) * 100).astype(dtype)


def damage(path, marker):
    """Flips a bit within the bytes of the array `marker`."""
    contents = bytearray(path.read_bytes())
    contents[contents.index(marker.tobytes()) + marker.nbytes // 2] ^= 1
    path.write_bytes(contents)

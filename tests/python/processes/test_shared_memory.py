"""Arrays that share memory with each other, or with a thread that changes them."""

import threading

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tensorkeep as tk
from tensorkeep import train

# Each gives two views of one square matrix that have an element in common.
SHARING = {
    "tied": lambda x: (x, x[:]),
    "transposed": lambda x: (x, x.T),
    "reversed": lambda x: (x[::-1], x),
    "in part": lambda x: (x[:-1], x[-2:]),
    "within": lambda x: (x, x[-1, -1, ...]),
    "row and column": lambda x: (x[3], x[:, 5]),
    "steps": lambda x: (x[:, ::2], x[:, ::3]),
    "other dtype": lambda x: (x.view("u1"), x),
}


def load_into(path, arrays):
    tk.load_into(path, arrays, threads=4)


def restore_with_saver(path, arrays):
    train.Saver(arrays).restore(path)


def restore_objects(path, arrays):
    train.Checkpoint(**arrays).read(path).assert_consumed()


def save_for(restore, path, arrays):
    if restore is restore_objects:
        return train.Checkpoint(**arrays).write(path)
    return tk.save(path, arrays, durable=False)


@pytest.mark.parametrize("restore", [load_into, restore_with_saver, restore_objects])
@pytest.mark.parametrize("views", SHARING.values(), ids=SHARING)
def test_destinations_may_share_memory_where_their_stored_values_agree(tmp_path, restore, views):
    def named(matrix):
        return dict(zip(["embedding", "head"], views(matrix), strict=True))

    stored = np.arange(1, 40_001, dtype="f4").reshape(200, 200)
    stored[3, 5] = np.nan
    live = np.zeros_like(stored)
    restore(save_for(restore, tmp_path / "tied", named(stored)), named(live))
    for name, view in named(live).items():
        np.testing.assert_array_equal(view, named(stored)[name])

    untied = named(stored) | {"head": np.full_like(named(stored)["head"], -1)}
    with pytest.raises(tk.InvalidArgumentError, match=r"'embedding.* and 'head.* share memory"):
        restore(save_for(restore, tmp_path / "untied", untied), named(live))


def test_one_differing_element_of_large_tied_weights_is_found(tmp_path):
    stored = np.ones(5_000_000, "f4")
    other = stored.copy()
    other[-1] = 2
    path = tk.save(tmp_path / "m", {"a": stored, "b": stored, "c": other, "step": 5}, durable=False)
    live, step = np.zeros_like(stored), np.array(0)
    with pytest.raises(tk.InvalidArgumentError, match="'a' and 'c'"):
        load_into(path, {"step": step, "a": live, "b": live, "c": live})
    assert step == 0
    load_into(path, {"step": step, "a": live, "b": live})
    assert step == 5
    assert live.all()


def test_views_that_interleave_without_sharing_get_their_own_values(tmp_path):
    path = tk.save(tmp_path / "m", {"a": np.full((4, 3), 1), "b": np.full((4, 3), 2), "c": np.full((2, 3), 3)})
    live = np.zeros((4, 6), int)
    load_into(path, {"a": live[:, ::2], "b": live[:, 1::2]})
    assert live.tolist() == [[1, 2] * 3] * 4
    load_into(path, {"a": live[:, 3:], "c": live[1::2, :3]})
    assert live.tolist() == [[1, 2, 1, 1, 1, 1], [3, 3, 3, 1, 1, 1]] * 2


def test_a_broadcast_destination_needs_equal_stored_values(tmp_path):
    path = tk.save(tmp_path / "m", {"equal": [[1, 2], [1, 2]], "unequal": [[1, 2], [3, 2]]})
    live = as_strided(np.zeros(2, int), (2, 2), (0, 8))
    load_into(path, {"equal": live})
    assert live.tolist() == [[1, 2], [1, 2]]
    with pytest.raises(tk.InvalidArgumentError, match="'unequal': elements of its destination share memory"):
        load_into(path, {"unequal": live})


@pytest.mark.parametrize("name", ["m", "m.v1", "m.safetensors", "m.npz", "memory://changing/m"])
def test_an_array_that_another_thread_changes_is_saved_torn_but_loadable(tmp_path, tf, name):
    path = name if "://" in name else tmp_path / name
    w = np.zeros(1_000_000)
    stop = threading.Event()

    def update():
        while not stop.is_set():
            np.add(w, 1, out=w)

    thread = threading.Thread(target=update)
    thread.start()
    try:
        for _ in range(4):
            saved = tk.save(path, {"a": np.int8(1), "w": w}, format="v1" if name == "m.v1" else None, durable=False)
            if name == "m.npz":
                with np.load(saved) as archive:
                    loaded = archive["w"]
            else:
                loaded = tf.train.load_variable(saved, "w") if name in ("m", "m.v1") else tk.load(saved)["w"]
            assert loaded.shape == w.shape
    finally:
        stop.set()
        thread.join()

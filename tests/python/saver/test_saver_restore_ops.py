"""Restore, RestoreSlice, RestoreV2, merging and warm starts."""

import os

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep import train

GRID = np.arange(12, dtype=np.float32).reshape(4, 3)


def write_slices(path, version, *parts):
    """Writes (name, slice, values) for each part, and no state file."""
    variables = [train.Variable(np.float32(values), name, slice_spec=part) for name, part, values in parts]
    return train.Saver(variables, write_version=version).save(path, write_state=False)


def read(path, name, part="", dtype="float32"):
    return train.restore_v2(path, [name], [part], [dtype])[0].tolist()


@pytest.fixture(params=[1, 2])
def path(request, tmp_path):
    parts = [("g", "4 3 0,2:-", GRID[:2]), ("g", "4 3 2,2:-", GRID[2:]), ("h", "6 0,2", [1, 2]), ("h", "6 4,2", [5, 6])]
    return write_slices(tmp_path / "m", request.param, *parts, ("s", "", 7))


def test_requests_come_back_in_order_and_may_cut_across_slices(path):
    names, parts = ["s", "g", "g", "h", "g", "s"], ["", "4 3 1,2:-", "4 3 -:2,1", "6 4,2", "", ""]
    values = [array.tolist() for array in train.restore_v2(path, names, parts, [np.float32] * 6)]
    assert values == [7, [[3, 4, 5], [6, 7, 8]], [[2], [5], [8], [11]], [5, 6], GRID.tolist(), 7]


@pytest.mark.parametrize(
    ("request_", "kind"),
    [
        (("nothing",), tk.NotFoundError),
        (("g", "", "float64"), tk.MismatchError),
        (("g", "12 0,12"), tk.MismatchError),
        *[
            (("g", part), tk.InvalidArgumentError)
            for part in ("4 3", "a,b", "4 3 -1,2:-", "4 3 0,0:-", "4 3 3,2:-", "4 3 0,2")
        ],
        (("h", "6 1,4"), tk.CorruptError),
        (("h",), tk.CorruptError),
    ],
)
def test_each_wrong_request_has_its_kind_of_error(path, request_, kind):
    with pytest.raises(kind):
        read(path, *request_)


def test_lists_of_unequal_length_are_refused(path):
    with pytest.raises(tk.InvalidArgumentError):
        train.restore_v2(path, ["s", "s"], [""], ["float32"] * 2)


def test_damaged_and_missing_files_have_their_kind_of_error(tmp_path):
    path = tk.save(tmp_path / "m", {"a": GRID, "b": GRID})
    data = tmp_path / "m.data-00000-of-00001"
    for contents in (data.read_bytes()[:-1] + b"x", data.read_bytes()[:-1]):
        data.write_bytes(contents)
        assert read(path, "a") == GRID.tolist()
        with pytest.raises(tk.CorruptError):
            read(path, "b")
    with pytest.raises(tk.CorruptError):
        read(data, "a")
    data.unlink()
    for missing in (path, tmp_path / "nothing"):
        with pytest.raises(tk.NotFoundError):
            read(missing, "a")


def test_only_restore_v2_reads_v2_and_it_prefers_it(tmp_path):
    path = tk.save(tmp_path / "m", {"a": np.float32(2)})
    with pytest.raises(tk.NotFoundError, match="restore_v2"):
        train.restore_slice(path, "a", "", "float32")
    os.rename(write_slices(tmp_path / "old", 1, ("a", "", 1)), path)
    assert (train.restore_slice(path, "a", "", "float32"), read(path, "a")) == (1, 2)


@pytest.mark.parametrize("pattern", ["d1/part?", "d1/p*", "d1/part[01]", "d?/*", "*/part[!x]"])
@pytest.mark.parametrize("hint", [-1, 0, 1, 99])
def test_the_files_that_a_pattern_matches_are_one_checkpoint_whatever_the_hint(tmp_path, pattern, hint):
    (tmp_path / "d1").mkdir()
    write_slices(tmp_path / "d1/part1", 1, ("b", "", 2), ("w", "4 2,2", [2, 3]))
    write_slices(tmp_path / "d1/part0", 1, ("a", "", 1), ("w", "4 0,2", [0, 1]))
    whole = [train.restore_slice(tmp_path / pattern, name, "", "float32", hint).tolist() for name in "abw"]
    assert whole == [1, 2, [0, 1, 2, 3]]
    assert train.restore_slice(tmp_path / pattern, "w", "4 1,2", "float32", hint).tolist() == [1, 2]


def test_a_name_that_exists_as_written_is_not_a_pattern(tmp_path):
    for folder, value in [("r1", 1), ("r[1]", 2)]:
        pattern = tk.save(tmp_path / folder / "m[0]", {"a": np.float32(value)}, format="v1", shards=2)
    assert train.restore_slice(pattern, "a", "", "float32") == read(pattern, "a") == 2
    assert train.restore_slice(tmp_path / "r[1]/m*", "a", "", "float32") == 2


@pytest.mark.parametrize("other", [("w", "4 1,2", [8, 9]), ("w", "5 2,2", [8, 9]), ("w", "", [6, 7, 8, 9])])
def test_files_that_contradict_each_other_are_corrupt(tmp_path, other):
    write_slices(tmp_path / "part1", 1, other)
    write_slices(tmp_path / "part0", 1, ("w", "4 0,2", [0, 1]))
    assert train.restore_slice(tmp_path / "part?", "w", "4 0,1", "float32", 0) == 0
    with pytest.raises(tk.CorruptError):
        train.restore_slice(tmp_path / "part?", "w", "4 0,1", "float32")


def test_a_cache_sees_an_overwrite_at_once(tmp_path):
    cache = train.ReaderCache(1)
    for value in range(3):
        path = write_slices(tmp_path / "m", 1, ("a", "", value))
        assert train.restore_slice(path, "a", "", "float32", cache=cache) == cache.open(path)["a"] == value
    assert len(cache) == 1
    cache.clear()
    assert len(cache) == 0


@pytest.mark.parametrize(
    "second", [("w", "", [1, 2, 3, 4]), ("w", "4 1,2", [1, 2]), ("w", "5 2,2", [1, 2]), ("a", "", 1)]
)
def test_a_merge_of_parts_that_contradict_each_other_changes_nothing(tmp_path, second):
    parts = [
        write_slices(tmp_path / "0", 2, ("a", "", 1), ("w", "4 0,2", [0, 1])),
        write_slices(tmp_path / "1", 2, second),
    ]
    names = set(os.listdir(tmp_path))
    for inputs, destination in [(parts, tmp_path / "m"), (parts[:1], parts[0]), ([], tmp_path / "m")]:
        with pytest.raises(tk.InvalidArgumentError):
            train.merge_v2_checkpoints(inputs, destination)
    assert set(os.listdir(tmp_path)) == names


@pytest.fixture
def source(tmp_path):
    values = {
        "old/a": [1, 2],
        "old/deep/b": [3, 4],
        "a": [5, 6],
        "deep/b": [7, 8],
        "new/a": [9, 9],
        "new/deep/b": [8, 8],
    }
    train.Saver({name: np.float32(value) for name, value in values.items()}).save(tmp_path / "m")
    return tmp_path


def blank(*names):
    return {name: np.zeros(2, np.float32) for name in names}


@pytest.mark.parametrize(
    ("assignment_map", "names", "expected"),
    [
        ({"old/a": "x"}, ["x", "y"], {"x": "old/a"}),
        ([("a", "x"), ("a", "y")], ["x", "y"], {"x": "a", "y": "a"}),
        ({"old/": "new/"}, ["new/a", "new/deep/b", "newer/a"], {"new/a": "old/a", "new/deep/b": "old/deep/b"}),
        ({"/": "new/"}, ["new/a", "new/deep/b"], {"new/a": "a", "new/deep/b": "deep/b"}),
        ({"old/": "/"}, ["a", "deep/b"], {"a": "old/a", "deep/b": "old/deep/b"}),
        ({"/": "/"}, ["a", "new/a"], {"a": "a", "new/a": "new/a"}),
    ],
)
def test_an_assignment_map_fills_what_it_reports_and_nothing_else(source, assignment_map, names, expected):
    live, stored = blank(*names), tk.load(source)
    assert train.init_from_checkpoint(source, assignment_map, live) == expected
    for name, array in live.items():
        assert array.tolist() == (stored[expected[name]].tolist() if name in expected else [0, 0])


def test_a_map_takes_variables_themselves_and_gives_slices_their_parts(source):
    x, parts = train.Variable([0.0, 0], "x"), train.PartitionedVariable([[0.0], [0.0]], "p")
    text = train.Variable("untouched", "text")
    assert train.init_from_checkpoint(source / "m", {"a": x, "old/a": parts}, [text]) == {"p": "old/a", "x": "a"}
    assert (x.numpy().tolist(), parts.numpy().tolist(), text.numpy()) == ([5, 6], [1, 2], b"untouched")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (("nothing", "new/a"), "not stored"),
        (("old/", "other/"), "not stored"),
        (("a", "long"), "wanted"),
        (("a", "double"), "wanted"),
        (("a", "neww/a"), "did you mean 'new/a'"),
        (("old/", "nwe/"), "no variable is in the scope"),
        (("old/", "new/a"), "only with a scope"),
        (("a", "new/"), "only with a scope"),
        (("old/a", "x"), "from both"),
    ],
)
def test_a_wrong_entry_assigns_nothing(source, entry, message):
    live = blank("x", "new/a", "other/z") | {"long": np.zeros(3, np.float32), "double": np.zeros(2)}
    with pytest.raises(ValueError, match=message):
        train.init_from_checkpoint(source, [("a", "x"), entry], live)
    assert not any(array.any() for array in live.values())


def test_warm_start_selects_by_the_start_of_the_name(source):
    names = {"old/a": True, "x/old/a": True, "old/deep/b": False}
    variables = [train.Variable([0.0, 0], name, trainable=trainable) for name, trainable in names.items()]
    for selection in ("old", "old/a:0", "(?!x)", variables[:1]):
        assert train.warm_start(source, selection, var_list=variables) == {"old/a": "old/a"}
    assert [variable.numpy().tolist() for variable in variables] == [[1, 2], [0, 0], [0, 0]]
    assert list(train.warm_start(source, ["old"], var_list=variables)) == ["old/a", "old/deep/b"]
    report = train.warm_start(source, var_name_to_prev_var_name={"x/old/a": "a"}, var_list=variables)
    assert report == {"old/a": "old/a", "x/old/a": "a"}
    for arguments in [("odl",), (["old", "odl"],), ("(",), (None,), ("old", None, {"x/old/a": "a"})]:
        with pytest.raises(tk.InvalidArgumentError):
            train.warm_start(source, *arguments, var_list=variables)


def remap(folder, old, new, live, rows=((1,), (2,), (3,)), size=-1, buckets=0, **options):
    (folder / "old").write_bytes(old)
    (folder / "new").write_bytes(new)
    info = train.VocabInfo(folder / "new", size, buckets, folder / "old", **options)
    path = tk.save(folder / "m", {"e": np.float32(rows)})
    assert train.warm_start(path, None, {"e": info}, var_list={"e": live, "other": np.zeros(1)}) == {"e": "e"}
    return np.asarray(live.numpy()).ravel().tolist()


def column(rows):
    return train.Variable(np.full((rows, 1), 9, np.float32))


@pytest.mark.parametrize("old", [b"a\nb\nc\n", b"a\nb\nc", b"\xef\xbb\xbfa\r\nb\r\nc\r\n\r\n", b"a\rb\rc\r"])
def test_rows_follow_their_tokens_however_the_vocabulary_was_saved(tmp_path, old):
    assert remap(tmp_path, old, b"c\nz\na\n", column(3)) == [3, 0, 1]


def test_vocabulary_options_have_their_effects(tmp_path):
    old, new = b"a\nb\nc\n", b"c\nz\na\n"
    assert remap(tmp_path, old, new, column(3), old_vocab_size=2) == [0, 0, 1]
    assert remap(tmp_path, old, new, column(3), size=2, buckets=1, backup_initializer=lambda _: [[7], [8]]) == [3, 7, 8]
    assert remap(tmp_path, old, new, train.Variable([[9.0, 9, 9]]), [[1, 2, 3]], axis=1) == [3, 0, 1]
    assert remap(tmp_path, old, new, train.PartitionedVariable([[[9.0]], [[9.0], [9.0]]])) == [3, 0, 1]


@pytest.mark.parametrize(
    ("old", "options", "message"),
    [
        (b"a\nb\na\n", {}, "lines 1 and 3"),
        (b"a\n\nc\n", {}, "line 2 is empty"),
        ("a\nb\nc\n".encode("utf-16"), {}, "UTF-16"),
        (b"a\nb\nc\nd\n", {}, "wanted"),
        (b"a\nb\nc\n", {"old_vocab_size": 4}, "size is given as 4"),
        (b"a\nb\nc\n", {"buckets": 1}, "no axis 0"),
        (b"a\nb\nc\n", {"backup_initializer": lambda _: [1, 2]}, "backup_initializer"),
    ],
)
def test_an_ambiguous_vocabulary_is_refused(tmp_path, old, options, message):
    with pytest.raises(ValueError, match=message):
        remap(tmp_path, old, b"c\nz\na\n", column(3), **options)

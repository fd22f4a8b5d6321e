"""Saveables, builders and the Saver's options."""

import gc
import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep import train


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def partitioned(name="p"):
    return train.PartitionedVariable(np.split(floats(5, 2), [3]), name)


def stored(path):
    return {name: array.tolist() for name, array in tk.load(path).items()}


class Table(train.SaveableObject):
    def __init__(self, name="t", devices=("", ""), **items):
        self.items = items
        keys = train.SaveSpec(lambda: list(self.items), "", f"{name}-keys", "string", devices[0])
        values = train.SaveSpec(lambda: np.int64(list(self.items.values())), "", f"{name}-values", "int64", devices[1])
        super().__init__(self, [keys, values], name)

    def restore(self, restored_tensors, restored_shapes):
        self.shapes = restored_shapes
        self.items = {key.decode(): value for key, value in zip(*restored_tensors, strict=True)}


class Noting(train.BaseSaverBuilder):
    def __init__(self, write_version=2):
        super().__init__(write_version)
        self.saves, self.restores = {}, []

    def save_op(self, filename, saveables):
        self.saves[str(filename)] = [saveable.name for saveable in saveables]
        super().save_op(filename, saveables)

    def restore_op(self, filename, saveable, preferred_shard):
        self.restores.append((saveable.name, preferred_shard))
        return super().restore_op(filename, saveable, preferred_shard)


@pytest.fixture(params=[None, train.BaseSaverBuilder], ids=["bulk", "base"])
def builder(request):
    return request.param and request.param()


def test_a_list_is_stored_under_its_own_names(tmp_path):
    saver = train.Saver([train.Variable(1.0, "b"), [(train.Variable(2, "sc/a"),), partitioned()]])
    assert stored(saver.save(tmp_path / "m")) == {"b": 1, "p": floats(5, 2).tolist(), "sc/a": 2}


@pytest.mark.parametrize("wrap", [lambda whole: whole, list])
def test_a_dict_is_stored_under_its_keys(tmp_path, wrap):
    saver = train.Saver({"x": train.Variable(1.0, "b"), "y": wrap(partitioned()), "other": Table(a=1)})
    expected = {"x": 1, "y": floats(5, 2).tolist(), "t-keys": [b"a"], "t-values": [1]}
    assert stored(saver.save(tmp_path / "m")) == expected


def test_one_part_is_a_slice_in_a_list_and_an_ordinary_tensor_without(tmp_path):
    part = partitioned()[0]
    for var_list, key in [([part], "p"), ({"x": [part]}, "x")]:
        checkpoint = tk.open(train.Saver(var_list).save(tmp_path / "m"))
        assert checkpoint.info(key).shape == (5, 2)
        assert checkpoint.read(key, np.s_[:3]).tolist() == floats(3, 2).tolist()
        with pytest.raises(tk.CorruptError):
            checkpoint.read(key)
    assert stored(train.Saver({"x": part}).save(tmp_path / "m")) == {"x": floats(3, 2).tolist()}


def test_an_ambiguous_var_list_is_refused():
    a, b, p, table, array = train.Variable(1, "a"), train.Variable(1, "b"), partitioned(), Table(), floats(2)
    for var_list in [
        [b, b],
        [b, train.Variable(2, "b")],
        [Table(), Table()],
        {"x": b, "y": b},
        {"x": array, "y": array},
        {"x": table, "y": table},
        [p[0], p[0]],
        {"x": [p[0], p[0]]},
        [b, partitioned("b")[0]],
        [partitioned("b")[0], b],
        {"x": [a, b]},
        {"x": [p[0], partitioned("q")[1]]},
        {"x": []},
        [],
        None,
    ]:
        with pytest.raises(tk.InvalidArgumentError):
            train.Saver(var_list)


@pytest.mark.parametrize("var_list", [{1: floats(2)}, {"x": 1.0}, {"x": np.float32(1)}, [floats(2)], [3], floats(2)])
def test_what_cannot_be_restored_by_name_is_a_type_error(var_list):
    with pytest.raises(TypeError):
        train.Saver(var_list)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("kind", [train.BulkSaverBuilder, Noting])
@pytest.mark.parametrize(
    "specs",
    [
        [("k", ""), ("k", "")],
        [("k", "3 0,2"), ("k", "3 1,2")],
        [("k", ""), ("k", "4 0,2")],
        [("", "")],
        [("k", "4 0,3")],
    ],
)
def test_what_no_reader_would_accept_is_never_written(tmp_path, version, sharded, kind, specs):
    saveables = [
        train.SaveableObject(None, [train.SaveSpec(floats(2), part, key, device=f"cpu:{at}")], str(at))
        for at, (key, part) in enumerate(specs)
    ]
    with pytest.raises(tk.InvalidArgumentError):
        train.Saver(saveables, sharded=sharded, builder=kind(version)).save(tmp_path / "m")
    assert os.listdir(tmp_path) == []


def test_a_lazy_value_is_made_at_each_save_and_may_come_back_in_another_size(tmp_path, builder):
    table = Table(a=1)
    saver = train.Saver([table], builder=builder)
    table.items["b"] = 2
    path = saver.save(tmp_path / "m")
    table.items = {"z": 0}
    saver.restore(path)
    assert (table.items, table.shapes) == ({"a": 1, "b": 2}, None)
    table.items = {"z": 0}
    train.Saver([table], reshape=True, builder=builder).restore(path)
    assert table.shapes == [(1,), (1,)]


def test_a_lazy_value_must_state_its_dtype_and_keep_to_it(tmp_path):
    with pytest.raises(ValueError, match="dtype"):
        train.SaveSpec(lambda: 1, "", "k")
    saveable = train.SaveableObject(None, [train.SaveSpec(lambda: 1.5, "", "k", np.int32, "")], "k")
    with pytest.raises(tk.InvalidArgumentError, match=r"int32.*float64"):
        train.Saver([saveable]).save(tmp_path / "m")


def test_shards_follow_the_device_names_as_text(tmp_path):
    devices = {"a": "cpu:10", "b": "/device:CPU:2", "c": "/cpu:0", "d": "/CPU:2", "e": ""}
    variables = [train.Variable(1, name, device=device) for name, device in devices.items()]
    builder = Noting()
    saver = train.Saver(variables, sharded=True, builder=builder)
    saver.restore(saver.save(tmp_path / "m"))
    shards = [["e"], ["c"], ["a"], ["b", "d"]]
    assert builder.saves == {f"{tmp_path}/m_temp/part-0000{at}-of-00004": names for at, names in enumerate(shards)}
    assert builder.restores == [("e", 0), ("c", 1), ("a", 2), ("b", 3), ("d", 3)]
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", *(f"m.data-0000{at}-of-00004" for at in range(4)), "m.index"]

    builder = Noting()
    saver = train.Saver(variables, builder=builder)
    saver.restore(saver.save(tmp_path / "m"))
    assert builder.saves == {f"{tmp_path}/m": list("abcde")}
    assert builder.restores == [(name, -1) for name in "abcde"]
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "m.data-00000-of-00001", "m.index"]


def test_shards_are_written_at_the_same_time(tmp_path):
    both_started = threading.Barrier(2, timeout=60)

    class Meeting(train.BulkSaverBuilder):
        def save_op(self, filename, saveables):
            both_started.wait()
            super().save_op(filename, saveables)

    variables = [train.Variable(at, f"v{at}", device=f"cpu:{at}") for at in range(2)]
    path = train.Saver(variables, sharded=True, builder=Meeting(), threads=2).save(tmp_path / "m")
    assert stored(path) == {"v0": 0, "v1": 1}


def test_a_saveable_on_two_devices_cannot_be_sharded():
    table = Table(devices=("cpu:0", "cpu:1"))
    train.Saver([table])
    with pytest.raises(ValueError, match="one device"):
        train.Saver([table], sharded=True)
    with pytest.raises(ValueError, match="not a device"):
        train.Saver([train.Variable(1, device="cpu0")], sharded=True)


def test_whatever_a_builder_returns_is_assigned_if_it_fits(tmp_path):
    class Constant(train.BulkSaverBuilder):
        def bulk_restore(self, filename, saveables, preferred_shard, restore_sequentially):
            return self.values

    path, w, builder = tk.save(tmp_path / "m", {"other": 1}), floats(2), Constant()
    saver = train.Saver({"w": w}, builder=builder)
    builder.values = [np.float32([7, 8])]
    saver.restore(path)
    for builder.values in [[], [floats(3)], [np.zeros(2)]]:
        with pytest.raises(ValueError, match=r"returned|wanted"):
            saver.restore(path)
    assert w.tolist() == [7, 8]


def test_the_exception_of_a_builder_reaches_the_caller_and_leaves_nothing(tmp_path):
    class Failing(train.BaseSaverBuilder):
        def save_op(self, filename, saveables):
            super().save_op(filename, saveables)
            raise ZeroDivisionError

    for version in (1, 2):
        saver = train.Saver({"w": floats(2)}, sharded=True, builder=Failing(version))
        with pytest.raises(ZeroDivisionError):
            saver.save(tmp_path / "m")
        assert (os.listdir(tmp_path), saver.last_checkpoints) == ([], [])


def test_a_builder_builds_for_saving_only_or_restoring_only(tmp_path):
    w = floats(2)
    saving = train.BulkSaverBuilder().build({"w": w}, filename=tmp_path / "m", build_restore=False)
    restoring = train.BaseSaverBuilder().build({"w": w}, filename=tmp_path / "m", build_save=False)
    assert (saving.saver_def.restore_op_name, restoring.saver_def.save_tensor_name) == ("", "")
    assert saving.save() == str(tmp_path / "m")
    w[:] = 9
    restoring.restore()
    assert w.tolist() == [0, 1]
    for unbuilt in (saving.restore, restoring.save):
        with pytest.raises(tk.InvalidArgumentError, match="not built"):
            unbuilt()


def test_reshape_takes_the_same_elements_in_row_major_order(tmp_path, builder):
    path = tk.save(tmp_path / "m", {"w": floats(2, 3), "p": floats(2, 5)})
    for w in (np.zeros((3, 2), np.float32), np.zeros((2, 3), np.float32).T):
        with pytest.raises(tk.MismatchError):
            train.Saver({"w": w}, builder=builder).restore(path)
        train.Saver({"w": w}, reshape=True, builder=builder).restore(path)
        assert w.tolist() == [[0, 1], [2, 3], [4, 5]]
    for var_list in ({"w": floats(4)}, {"w": np.zeros(6)}, [partitioned()]):
        with pytest.raises(tk.MismatchError):
            train.Saver(var_list, reshape=True, builder=builder).restore(path)


PEAK_OF_A_RESTORE = """
import sys, numpy as np, tensorkeep as tk
class Sink(tk.train.SaveableObject):
    def restore(self, tensors, shapes): assert tensors[0].all()
def peak(): return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
sinks = [Sink(None, [tk.train.SaveSpec(lambda: 0, "", str(at), np.uint8, "")], str(at)) for at in range(12)]
builder = tk.train.BaseSaverBuilder() if sys.argv[2] == "base" else None
start = peak()
for sequentially in (True, False):
    tk.train.Saver(sinks, restore_sequentially=sequentially, builder=builder).restore(sys.argv[1])
    print((peak() - start) // 1024)
"""


@pytest.mark.parametrize("kind", ["bulk", "base"])
def test_restore_sequentially_caps_memory_at_one_saveable(tmp_path, kind):
    path = tk.save(tmp_path / "m", dict.fromkeys(map(str, range(12)), np.ones(8 << 20, np.uint8)), durable=False)
    sequential, at_once = map(
        int, subprocess.check_output([sys.executable, "-c", PEAK_OF_A_RESTORE, path, kind]).split()
    )
    assert sequential < 3 * 8 < 11 * 8 < at_once


@pytest.mark.parametrize("sequentially", [False, True])
def test_one_error_lists_every_mismatch_and_nothing_is_assigned(tmp_path, builder, sequentially):
    path = tk.save(tmp_path / "m", {"a": floats(2) + 1, "dense/kernel": floats(2), "n": floats(2), "w": floats(2, 3)})
    live = {"a": floats(2), "dense/kernal": floats(2), "n": np.zeros(2, np.int32), "w": floats(3, 2)}
    with pytest.raises(tk.NotFoundError) as raised:
        train.Saver(live, builder=builder, restore_sequentially=sequentially).restore(path)
    assert not isinstance(raised.value, ValueError)
    assert str(raised.value).splitlines()[1:] == [
        "  'dense/kernal' is not stored; did you mean 'dense/kernel'?",
        "  'n' is stored as float32 [2], but int32 [2] is wanted",
        "  'w' is stored as float32 [2, 3], but float32 [3, 2] is wanted",
    ]
    del live["dense/kernal"]
    with pytest.raises(tk.MismatchError, match="2 tensors"):
        train.Saver(live, builder=builder, restore_sequentially=sequentially).restore(path)
    assert live["a"].tolist() == [0, 1]


def test_an_error_says_partly_restored_only_once_values_are_read(tmp_path):
    saver = train.Saver({"a": floats(4), "b": floats(4)})
    path, data = saver.save(tmp_path / "m"), tmp_path / "m.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-1] + b"x")
    with pytest.raises(tk.CorruptError, match=r"(?s)'b'.*partly restored"):
        saver.restore(path)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(tk.CorruptError) as raised:
        saver.restore(path)
    assert "partly restored" not in str(raised.value)


@pytest.mark.parametrize("version", [1, 2])
def test_partitionings_need_not_agree_and_extra_keys_are_ignored(tmp_path, version, builder):
    path = train.Saver([partitioned(), train.Variable(1, "extra")], write_version=version).save(tmp_path / "m")
    whole = np.zeros((5, 2), np.float32)
    train.Saver([train.PartitionedVariable([whole[:, :1], whole[:, 1:]], "p", axis=1)], builder=builder).restore(path)
    assert whole.tolist() == floats(5, 2).tolist()


def test_strings_and_torch_tensors_are_looked_at_afresh_each_time(tmp_path, torch, builder):
    text, weight = train.Variable(["a", "é"]), torch.nn.Parameter(torch.zeros(2))
    saver = train.Saver({"text": text, "weight": weight}, builder=builder)
    text.assign([b"x\0", "y"])
    weight.data = torch.ones(2)
    path = saver.save(tmp_path / "m")
    text.assign(["", ""])
    weight.data = torch.zeros(2)
    saver.restore(path)
    assert (text.numpy().tolist(), weight.tolist()) == ([b"x\0", b"y"], [1, 1])


def test_an_array_that_cannot_be_filled_is_saved_but_stops_a_restore_before_it_starts(tmp_path):
    a = floats(2)
    saver = train.Saver({"a": a, "big": floats(2).astype(">f4"), "fixed": np.broadcast_to(3, 2)})
    assert stored(saver.save(tmp_path / "m")) == {"a": [0, 1], "big": [0, 1], "fixed": [3, 3]}
    a[:] = 9
    with pytest.raises(tk.InvalidArgumentError, match="'big'"):
        saver.restore(tmp_path / "m")
    assert a.tolist() == [9, 9]


def test_a_saver_in_a_cycle_is_collected():
    table = Table()
    table.saver = train.Saver([table], builder=Noting(), clock=lambda table=table: 0)
    alive = weakref.ref(table)
    del table
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("step", "plain", "padded"),
    [
        (None, "m", "m"),
        (0, "m-0", "m-00000000"),
        (train.Variable(7), "m-7", "m-00000007"),
        (np.int64(123456789), "m-123456789", "m-123456789"),
        (-3, "m--3", "m--0000003"),
    ],
)
def test_the_step_is_appended(tmp_path, step, plain, padded):
    for pad, name in [(False, plain), (True, padded)]:
        assert train.Saver({"w": floats(2)}, pad_step_number=pad).save(tmp_path / "m", step) == str(tmp_path / name)


def test_a_wrong_call_writes_nothing(tmp_path):
    saver = train.Saver({"w": floats(2)})
    for path, options in [
        ("missing/m", {}),
        ("m", {"latest_filename": "sub/state"}),
        ("checkpoint", {}),
        ("m", {"latest_filename": "m"}),
        ("m", {"write_meta_graph": True, "meta_graph_suffix": "index"}),
    ]:
        with pytest.raises(tk.InvalidArgumentError):
            saver.save(tmp_path / path, **options)
    for options in ({"max_to_keep": -1}, {"write_version": 3}, {"keep_checkpoint_every_n_hours": -1}):
        with pytest.raises(tk.InvalidArgumentError):
            train.Saver({"w": floats(2)}, **options)
    for path in (None, tmp_path / "m", tmp_path):
        with pytest.raises(ValueError, match=r"None|checkpoint"):
            saver.restore(path)
    assert os.listdir(tmp_path) == []


def test_restore_takes_a_folder_or_any_file_of_the_checkpoint(tmp_path):
    w = floats(2)
    saver = train.Saver({"w": w})
    saver.save(tmp_path / "m")
    for path in (tmp_path, tmp_path / "m.index"):
        w[:] = 9
        saver.restore(path)
        assert w.tolist() == [0, 1]


def test_a_deferred_list_may_grow_until_the_build(tmp_path):
    variables = {}
    saver = train.Saver(variables, defer_build=True)
    with pytest.raises(RuntimeError):
        saver.save(tmp_path / "m")
    variables["early"] = floats(1)
    saver.build()
    variables["late"] = floats(1)
    saver.build()
    assert stored(saver.save(tmp_path / "m")) == {"early": [0]}


def test_an_empty_saver_does_nothing(tmp_path):
    saver = train.Saver([], allow_empty=True)
    assert saver.save(tmp_path / "m") is None
    saver.restore("anywhere")
    assert os.listdir(tmp_path) == []


def test_a_saver_def_beats_the_other_arguments(tmp_path):
    w = {"w": floats(2)}
    assert train.Saver(w).saver_def == train.SaverDef(
        "save/Const:0", "save/control_dependency:0", "save/restore_all", 5, False, 10000, 2
    )
    earlier = train.Saver(w, name="foo", sharded=True, max_to_keep=1, write_version=1).saver_def
    assert earlier.restore_op_name == "foo/restore_all"
    saver = train.Saver(w, name="bar", saver_def=earlier, max_to_keep=9)
    assert saver.saver_def.restore_op_name == "bar/foo/restore_all"
    assert [saver.save(tmp_path / "m", step) for step in (1, 2)][1] == f"{tmp_path}/m-2-?????-of-00001"
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "m-2-00000-of-00001"]
    with pytest.raises(ValueError, match="restore_op_name"):
        train.Saver(w, saver_def=train.SaverDef(save_tensor_name="s"))


def test_the_version_of_a_builder_beats_write_version(tmp_path):
    path = train.Saver({"w": floats(2)}, builder=train.BulkSaverBuilder(1), write_version=2).save(tmp_path / "m")
    assert tk.open(path).format == "v1"


def test_a_variable_shares_its_array_and_keeps_its_dtype_and_shape():
    array = floats(2)
    variable = train.Variable(array).assign_add(2).assign_sub([1, 1])
    assert variable.numpy() is array
    assert array.tolist() == [1, 2]
    dtypes = [train.Variable(value).dtype for value in (1, 1 << 40, [1.0], np.float64(1), True, "a")]
    assert dtypes == [np.int32, np.int64, np.float32, np.float64, bool, object]
    for target, value in [(variable, [1, 2, 3]), (train.Variable(1), 1.5)]:
        with pytest.raises(tk.MismatchError):
            target.assign(value)


def test_the_cpp_example_carries_on_where_it_stopped(tmp_path, example):
    for _ in range(2):
        subprocess.run([example("saver"), tmp_path], check=True)
    assert stored(tmp_path) == {"dense/kernel": [[5, 5, 5], [5, 5, 5]], "global_step": 10}
    assert sorted(path.name for path in tmp_path.glob("*.index")) == ["model-10.index", "model-9.index"]


def test_a_saver_follows_an_array_that_was_replaced_in_its_dict(tmp_path):
    weights = {"w": np.zeros(1)}
    saver = train.Saver(weights)
    weights["w"] = weights["w"] + 1
    path = saver.save(tmp_path / "m")
    weights["w"] = np.zeros(1)
    saver.restore(path)
    assert tk.load(path)["w"] == weights["w"] == 1

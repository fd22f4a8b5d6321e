"""Checkpoint.read and restore: matching, the status, and deferred values."""

import copy
import gc
import os
import warnings

import numpy as np
import pytest

import tensorkeep as tk
from object_samples import VALUE, keys_in, module, optimizer_for
from tensorkeep.train import Checkpoint, Module, Optimizer, Variable

pytestmark = pytest.mark.filterwarnings("ignore:.*no object took:tensorkeep.CheckpointWarning")


def passes(check):
    try:
        check()
    except AssertionError:
        return False
    return True


def checks(status):
    return tuple(
        map(passes, (status.assert_consumed, status.assert_existing_objects_matched, status.assert_nontrivial_match))
    )


def test_any_edge_matches_but_each_object_only_once(tmp_path):
    w = np.ones(1)
    path = Checkpoint(a=w, b=w, l=[5, np.full(1, 7.0)]).write(tmp_path / "c")
    a, b, one = np.zeros(1), np.zeros(1), np.zeros(1)
    report = Checkpoint(a=a, b=b, l={"1": one}).read(path).report()
    assert (a, b, one) == (1, 0, 7)
    assert report == tk.train.RestoreReport(["a" + VALUE, "l/1" + VALUE], ["b" + VALUE], [])
    assert Checkpoint(b=b).read(path).report().unused == ["l/1" + VALUE]
    assert b == 1


@pytest.mark.parametrize("wrong", [np.zeros(3), np.zeros(2, np.float32), np.zeros((2, 1))])
def test_a_mismatch_changes_nothing(tmp_path, wrong):
    w = Variable(1.0)
    path = Checkpoint(a=w, opt=optimizer_for(w), z=[np.ones(2)]).write(tmp_path / "c")
    a, optimizer = Variable(0.0), Optimizer()
    with pytest.raises(tk.MismatchError, match="z/0"):
        Checkpoint(a=a, opt=optimizer, z=[wrong]).read(path)
    assert (float(a), optimizer.get_slot_names(), wrong.any()) == (0, [], False)


def test_the_status_checks(tmp_path):
    def live(names, **more):
        return Checkpoint(**{name: np.ones(1) for name in names}, **more)

    written, saved = live("ab").write(tmp_path / "w"), live("ab").save(tmp_path / "s")
    assert checks(live("ab", idle=Module()).read(written)) == (True, True, True)
    assert checks(live("ab").restore(saved)) == (True, True, True)
    assert checks(live("a").read(written)) == (False, True, True)
    assert checks(live("ab").read(saved)) == (False, True, True)
    assert checks(live("abc").read(written)) == (False, False, True)
    assert checks(live("ab").restore(written)) == (False, False, True)
    assert checks(live("z").restore(saved)) == (False, False, False)
    assert checks(live("ab").restore(None)) == (False, False, False)
    assert checks(live("l").read(Checkpoint(l=[np.ones(1)]).write(tmp_path / "l"))) == (False, False, False)
    with pytest.raises(tk.NotFoundError):
        live("ab").restore(tmp_path / "absent")


@pytest.mark.parametrize("expected", [False, True])
def test_unused_values_warn_when_the_restore_is_discarded(tmp_path, expected):
    path = Checkpoint(a=np.ones(1), unwanted=np.ones(1)).write(tmp_path / "c")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        status = Checkpoint(a=np.ones(1)).read(path)
        if expected:
            status.expect_partial()
        del status
        gc.collect()
    assert sum("'unwanted" in str(warning.message) for warning in caught) == (not expected)


def test_deferred_values_come_once_from_the_checkpoint_that_was_opened(tmp_path):
    source = Checkpoint(net=module(a=np.ones(1), layers=[np.full(1, 2.0), {"k": np.full(1, 3.0)}]), b=np.ones(1))
    path = source.write(tmp_path / "c")
    checkpoint = Checkpoint()
    status = checkpoint.read(path)
    Checkpoint(net=module(a=np.full(1, 9.0))).write(path)

    checkpoint.net = net = Module()
    with pytest.raises(tk.MismatchError):
        net.a = np.zeros(2)
    assert not hasattr(net, "a")
    net.a = np.zeros(1)
    net.layers = layers = []
    net.layers.append(np.zeros(1))
    net.layers.append({})
    net.layers[1]["k"] = np.zeros(1)
    assert (net.a, layers) == (1, [2, {"k": 3}])
    assert status.report().unused == ["b" + VALUE]
    assert keys_in(checkpoint.write(tmp_path / "next")) == ["net/a", "net/layers/0", "net/layers/1/k"]
    assert copy.deepcopy(net).layers == layers
    net.a = np.zeros(1)
    assert net.a == 0


def test_additions_that_no_module_saw_are_restored_on_request(tmp_path):
    path = Checkpoint(layers=[np.ones(1)]).write(tmp_path / "c")
    layers = []
    status = Checkpoint(layers=layers).read(path)
    layers.append(np.zeros(1))
    assert status.report().missing == ["layers/0" + VALUE]
    status.restore_deferred().assert_consumed()
    assert layers == [1]


def test_of_two_restores_the_later_wins(tmp_path):
    old = Checkpoint(a=np.ones(2), b=np.ones(1), c=np.ones(1)).write(tmp_path / "old")
    new = Checkpoint(a=np.full(1, 2.0)).write(tmp_path / "new")
    checkpoint = Checkpoint()
    checkpoint.read(old)
    checkpoint.read(new)
    checkpoint.a, checkpoint.b, c = np.zeros(1), np.zeros(1), np.zeros(1)
    Checkpoint(a=c).read(new)
    checkpoint.c = c
    assert (checkpoint.a, checkpoint.b, c) == (2, 1, 2)


def test_repeated_partial_restores_do_not_pile_up_open_files(tmp_path):
    path = Checkpoint(a=np.ones(1), b=np.ones(1)).write(tmp_path / "c")
    checkpoint = Checkpoint(a=np.zeros(1))
    checkpoint.read(path).expect_partial()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        checkpoint.read(path).expect_partial()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_name_based_checkpoints_go_into_objects_and_back(tmp_path):
    path = tk.train.Saver([Variable(3.0, "w"), Variable(4.0, "late"), Variable(5.0, "spare")]).save(tmp_path / "names")
    checkpoint = Checkpoint(one=Variable(0.0, "w"), net=module(two=Variable(0.0, "w")))
    status = checkpoint.restore(path)
    checkpoint.net.three = Variable(0.0, "late")
    assert [float(v) for v in (checkpoint.one, checkpoint.net.two, checkpoint.net.three)] == [3, 3, 4]
    assert checks(status) == (True, True, True)
    checkpoint.other = Variable(0.0, "absent")
    assert checks(status) == (False, False, False)

    late = Variable(0.0, "late")
    tk.train.Saver([late]).restore(checkpoint.write(tmp_path / "objects"))
    assert float(late) == 4

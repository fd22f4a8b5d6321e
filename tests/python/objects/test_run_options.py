"""`strict`, `exclude` and `cast`, metadata, the log, and stopping on a signal."""

import json
import logging
import pathlib
import re
import signal
import threading

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, CheckpointManager, Optimizer, Variable

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def arrays(names, value, dtype=np.float32):
    return {name: np.full(2, value, dtype) for name in names}


@pytest.mark.parametrize(("names", "cause"), [("abc", "nothing for 1 value"), ("a", "no object took 1 value")])
def test_strict_refuses_a_leftover_on_either_side_before_anything_changes(tmp_path, names, cause):
    path = CheckpointManager(Checkpoint(net=arrays("ab", 1)), tmp_path, 1).save()
    target = Checkpoint(net=arrays(names, 0))
    for restore in (
        lambda **how: target.restore(path, **how),
        CheckpointManager(target, tmp_path, 1).restore_or_initialize,
    ):
        with pytest.raises(tk.MismatchError, match=cause):
            restore(strict=True)
        assert not target.net["a"].any()
    CheckpointManager(target, tmp_path, 1).restore_or_initialize(strict=True, exclude="net/[bc]")
    assert target.net["a"].all()


def test_strict_does_not_mind_the_save_counter(tmp_path):
    Checkpoint(w=np.zeros(1)).restore(Checkpoint(w=np.ones(1)).write(tmp_path / "c"), strict=True)
    Checkpoint(w=np.zeros(1)).read(Checkpoint(w=np.ones(1)).save(tmp_path / "c"), strict=True)


@pytest.mark.parametrize(
    "pattern", ["head", "head/.*", r"head/w\.1", r"head/w\.\.1/\.ATTRIBUTES/VARIABLE_VALUE", ["head", "h.*"]]
)
def test_exclude_takes_an_object_a_path_or_a_key_and_its_slots_with_it(tmp_path, pattern):
    def make(value, size):
        run = Checkpoint(body=np.full(1, value), head={"w.1": np.full(size, value)}, optimizer=Optimizer())
        for variable in (run.body, run.head["w.1"]):
            run.optimizer.add_slot(variable, "m", np.full_like(variable, value))
        return run

    target = make(0, 5)
    target.read(make(1, 2).write(tmp_path / "c"), exclude=pattern, strict=True).assert_consumed()
    slots = [target.optimizer.get_slot(one, "m").numpy() for one in (target.body, target.head["w.1"])]
    assert [int(one.sum()) for one in (target.body, target.head["w.1"], *slots)] == [1, 0, 1, 0]


def test_exclude_goes_by_names_in_a_name_based_checkpoint(tmp_path):
    kept, filled = Variable(0, "head/w"), Variable(0, "body/w")
    path = tk.save(tmp_path / "m", {"head/w": np.ones(3), "body/w": np.int32(1)})
    Checkpoint(a=kept, b=filled).read(path, exclude="head/.*", strict=True).assert_consumed()
    assert (int(kept), int(filled)) == (0, 1)


def test_a_pattern_that_is_malformed_or_matches_nothing_is_pointed_out(tmp_path):
    checkpoint = Checkpoint(net=arrays("ab", 1))
    path = checkpoint.write(tmp_path / "c")
    with pytest.raises(tk.InvalidArgumentError, match="not a regular expression"):
        checkpoint.read(path, exclude="net/(")
    with pytest.warns(tk.CheckpointWarning, match="'a' matches no object"):
        checkpoint.read(path, exclude="a")


def test_cast_rounds_into_any_layout_and_warns_of_what_does_not_fit(tmp_path):
    whole = np.random.default_rng(0).normal(size=(1100, 1000))
    whole[0, 0] = 1e9
    path = Checkpoint(w=whole, grown=np.arange(3), text=Variable("a")).write(tmp_path / "c")
    target, grown = np.zeros((1000, 1100), np.float16).T, tk.train.ResizableVariable(np.zeros(1, np.float32))
    with pytest.warns(tk.CheckpointWarning, match="has 1 value that float16 cannot express"):
        Checkpoint(w=target, grown=grown).read(path, cast=True, exclude="text")
    assert np.array_equal(target[1:], whole[1:].astype(np.float16))
    assert grown.numpy().tolist() == [0, 1, 2]
    with pytest.raises(tk.MismatchError):
        Checkpoint(text=np.zeros(())).read(path, cast=True)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_metadata_is_stored_beside_the_graph_where_no_check_minds_it(tf, tmp_path, asynchronous):
    manager = CheckpointManager(Checkpoint(w=Variable(1.0)), tmp_path, 2, asynchronous=asynchronous)
    path = manager.save(metadata={"commit": "é", "loss": np.float32(0.5), "data": pathlib.Path("a")})
    plain = manager.save()
    manager.wait()
    stored = tf.train.load_variable(path, "_TENSORKEEP_METADATA")
    assert json.loads(stored) == {"commit": "é", "loss": 0.5, "data": "a"}
    assert "_TENSORKEEP_METADATA" not in tk.open(plain)
    theirs = tf.train.Checkpoint(w=tf.Variable(0.0))
    theirs.restore(path).assert_consumed()
    assert theirs.w == 1
    Checkpoint(w=Variable(0.0)).restore(path, strict=True).assert_consumed()


def test_a_loss_that_has_blown_up_does_not_stop_the_save(tmp_path):
    CheckpointManager(Checkpoint(), tmp_path, 1).save(metadata={"loss": float("nan"), "peaks": [np.inf, 2]})
    assert tk.history(tmp_path)[0].metadata == {"loss": None, "peaks": [None, 2]}


def test_metadata_that_json_cannot_hold_stops_the_save(tmp_path):
    for save in (Checkpoint().write, Checkpoint().save, lambda path, **how: tk.save_tree(path, 1, **how)):
        with pytest.raises(tk.InvalidArgumentError, match="metadata"):
            save(tmp_path / "c", metadata={"f": len})
    assert not list(tmp_path.iterdir())


SAVED = re.compile(r"saved .*/(\S+): (\d+) bytes, stall ([\d.]+) s, duration ([\d.]+) s")


def test_every_kind_of_save_is_logged(caplog, tmp_path):
    tensors = arrays("ab", 1)
    tk.save(tmp_path / "silent", tensors)
    caplog.set_level(logging.INFO, "tensorkeep")
    tk.save(tmp_path / "plain", tensors)
    tk.train.Saver(tensors).save(tmp_path / "saver")
    Checkpoint(tensors).write(tmp_path / "objects")
    lines = [SAVED.fullmatch(record.getMessage()).groups() for record in caplog.records if record.name == "tensorkeep"]
    assert [(name, size, stall == duration) for name, size, stall, duration in lines] == [
        (name, "16", True) for name in ("plain", "saver", "objects")
    ]


def test_a_background_save_logs_its_stall_apart_from_its_duration_and_the_wait_for_it(caplog, tmp_path):
    caplog.set_level(logging.INFO, "tensorkeep")
    go = threading.Event()
    manager = CheckpointManager(
        Checkpoint(w=np.ones(1)), tmp_path, 2, asynchronous=True, write_callbacks=[lambda: go.wait()]
    )
    manager.save()
    threading.Timer(0.3, go.set).start()
    manager.wait()
    saved, waited = caplog.messages
    _, size, stall, duration = SAVED.fullmatch(saved).groups()
    assert size == "16"
    assert float(duration) - float(stall) > 0.25
    assert re.fullmatch(r"waited [\d.]+ s for the background save of .*ckpt-1", waited)


def test_a_signal_asks_every_manager_to_stop_and_lifts_the_interval_until_they_are_gone(tmp_path):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
    step = Variable(0)
    managers = [
        CheckpointManager(Checkpoint(), tmp_path / name, 2, step_counter=step, checkpoint_interval=9) for name in "ab"
    ]
    [manager.stop_on(signal.SIGUSR1) for manager in managers]
    managers[0].save()
    step.assign(1)
    assert (managers[0].should_stop(), managers[0].save()) == (False, None)
    signal.raise_signal(signal.SIGUSR1)
    assert [manager.should_stop() for manager in managers * 2] == [True] * 4
    assert managers[0].save() is not None
    assert heard == []
    managers.clear()
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)
    assert heard == [1]

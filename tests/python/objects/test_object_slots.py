"""The slots of optimizers."""

import copy

import numpy as np
import pytest

import tensorkeep as tk
from object_samples import VALUE, module, optimizer_for
from tensorkeep.train import Checkpoint, Optimizer, Variable

pytestmark = pytest.mark.filterwarnings("ignore:.*no object took:tensorkeep.CheckpointWarning")


def test_slots_follow_all_other_objects_and_need_their_variable(tmp_path):
    a, b, elsewhere = Variable(1.0, "a"), Variable(2.0, "b"), Variable(3.0)
    optimizer = optimizer_for(a, b, elsewhere)
    checkpoint = Checkpoint(net=module(a=a, b=b), opt=optimizer)
    slots = [optimizer.get_slot(variable, name) for name in "mv" for variable in (a, b)]
    assert tk.train.list_objects(checkpoint)[5:] == slots
    graph = tk.train.load_object_graph(checkpoint.write(tmp_path / "c"))
    assert graph[5].key == "net/a/.OPTIMIZER_SLOT/opt/m" + VALUE
    assert graph[5].attributes[0].full_name == "a/m"
    twin = copy.deepcopy(module(a=a, opt=optimizer))
    assert float(twin.opt.get_slot(twin.a, "m")) == 1 + ord("m")


def test_a_slot_with_children_or_a_second_place_is_refused(tmp_path):
    w = Variable(1.0)
    optimizer = optimizer_for(w)
    with pytest.raises(NotImplementedError, match="also object 'm'"):
        Checkpoint(w=w, opt=optimizer, m=optimizer.get_slot(w, "m")).write(tmp_path / "c")
    optimizer.add_slot(w, "again", optimizer.get_slot(w, "m"))
    with pytest.raises(NotImplementedError, match="one place"):
        Checkpoint(w=w, opt=optimizer).write(tmp_path / "c")
    optimizer = Optimizer()
    optimizer.add_slot(w, "m", module(child=Variable(0.0)))
    with pytest.raises(NotImplementedError, match="children"):
        Checkpoint(w=w, opt=optimizer).write(tmp_path / "c")


@pytest.mark.parametrize("order", [("w", "opt"), ("opt", "w")])
def test_slots_are_created_once_optimizer_and_variable_are_both_there(tmp_path, order):
    w = Variable([1.0, 2.0])
    path = Checkpoint(w=w, opt=optimizer_for(w)).write(tmp_path / "c")
    live = {"w": Variable([0.0, 0.0]), "opt": Optimizer()}
    checkpoint = Checkpoint()
    status = checkpoint.read(path)
    setattr(checkpoint, order[0], live[order[0]])
    assert live["opt"].get_slot_names() == []
    setattr(checkpoint, order[1], live[order[1]])
    assert live["opt"].get_slot(live["w"], "m").numpy().tolist() == [1 + ord("m"), 2 + ord("m")]
    status.assert_consumed()


def test_skipped_slots_are_neither_restored_nor_missed(tmp_path):
    w = Variable(1.0)
    path = Checkpoint(w=w, opt=optimizer_for(w)).write(tmp_path / "c")
    optimizer = Optimizer()
    optimizer.add_slot(w, "m")
    Checkpoint(w=w, opt=optimizer).read(path, skip_slot_variables=True).assert_consumed()
    assert (optimizer.get_slot_names(), float(optimizer.get_slot(w, "m"))) == (["m"], 0)


def test_a_part_of_a_tensor_gets_the_same_part_of_its_slots(tmp_path):
    w = Variable(np.arange(6.0))
    path = Checkpoint(w=w, opt=optimizer_for(w)).write(tmp_path / "c")
    part, optimizer = tk.Sharded(np.zeros(2), shape=(6,), offset=(3,)), Optimizer()
    Checkpoint(w=part, opt=optimizer).read(path).assert_consumed()
    assert part.local.tolist() == [3, 4]
    assert optimizer.get_slot(part, "m").numpy().tolist() == [3 + ord("m"), 4 + ord("m")]

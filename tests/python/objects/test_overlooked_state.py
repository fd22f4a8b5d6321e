"""State in places where a walk of fields, items and registered variables would not find it."""

import argparse
import dataclasses
import datetime
import functools
import re
import types
from typing import NamedTuple

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, Module, PerRank, Tree

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


@dataclasses.dataclass
class Average:
    weights: object

    def __post_init__(self):
        self.shadow, self.count = self.weights * 2, int(self.weights[0])

    @functools.cached_property
    def cached(self):
        return self.weights * 3


class Progress(NamedTuple):
    step: object
    weights: object


class Patience:
    def __init__(self):
        self.best = 0.5


class Table(dict):
    pass


@pytest.fixture
def told(tmp_path):
    def told(**children):
        with pytest.warns(tk.CheckpointWarning) as seen:
            Checkpoint(**children).write(tmp_path / "told")
        return [
            re.split(" (?:is|are) left out", str(one.message))[0]
            for one in seen
            if one.category is tk.CheckpointWarning
        ]

    return told


@pytest.mark.parametrize("value", [types.SimpleNamespace(epoch=3), argparse.Namespace(epoch=3), Patience()])
def test_an_object_of_plain_values_in_a_container_is_named(told, value):
    assert told(run={"progress": value}) == ["'progress' in 'run'"]


def test_a_modules_namespace_is_named_and_so_is_any_plain_value_that_was_set_again(told):
    net = Module()
    net.progress, net.day, net.format = types.SimpleNamespace(epoch=3), datetime.date.min, b"fixed"
    net.day = datetime.date.max
    assert told(net=net) == ["'progress', 'day' in 'net'"]


def test_arrays_beside_the_fields_or_items_of_a_container_are_named(told):
    average, table = Average(np.ones(1)), Table(w=np.ones(1))
    assert average.cached == 3
    table.scale, table.alias = np.ones(1), table["w"]
    assert told(a=average, t=table) == ["the attribute 'shadow' in 'a'", "the attribute 'scale' in 't'"]


@pytest.mark.parametrize("template", [None, Average(np.zeros(1))])
def test_a_tree_keeps_the_attributes_of_a_dataclass_that_are_not_fields(tmp_path, template):
    saved, tree = Average(np.ones(1)), Tree(template)
    saved.added = "later"
    Checkpoint(t=tree).read(Checkpoint(t=Tree(saved)).write(tmp_path / "c"), strict=True)
    assert repr(vars(tree.value)) == repr(vars(saved))


def test_a_dict_whose_items_are_its_attributes_stays_so(tmp_path):
    table = Table(w=np.ones(1))
    table.__dict__ = table
    loaded = tk.load_tree(tk.save_tree(tmp_path / "t", {"t": table}))["t"]
    assert loaded.w is loaded["w"]
    assert loaded.w == 1
    loaded.epoch = 2
    assert loaded["epoch"] == 2


def test_a_function_in_an_attribute_of_a_stored_container_is_named_and_stops_no_save(tmp_path, told):
    table = Table(w=1)
    table.hook, table.note = lambda: None, "kept"
    assert told(t=Tree({"table": table})) == ["the function in the attribute 'hook' of 'table'"]
    tree = Tree()
    Checkpoint(t=tree).read(tmp_path / "told", strict=True)
    assert (tree.value["table"], vars(tree.value["table"])) == ({"w": 1}, {"note": "kept"})


def test_a_number_that_jax_has_made_an_array_comes_back(jax, tmp_path):
    from flax.training.train_state import TrainState
    from optax import sgd

    def start():
        state = TrainState.create(apply_fn=None, params={"w": jax.numpy.ones(2)}, tx=sgd(0.1))
        return {"state": state, "best": 0.0, "scale": jax.numpy.asarray(1.0), "at": Progress(0, jax.numpy.ones(1))}

    def step(run):
        state = run["state"].apply_gradients(grads=run["state"].params)
        loss = state.params["w"].sum()
        return {"state": state, "best": loss, "scale": loss, "at": Progress(run["at"].step + 1, run["at"].weights)}

    saved, resumed = jax.jit(step)(start()), start()
    Checkpoint(run=resumed).read(Checkpoint(run=saved).write(tmp_path / "c"), strict=True).assert_consumed()
    assert resumed["state"].step == 1
    assert all(repr(jax.tree.leaves(resumed[key])) == repr(jax.tree.leaves(saved[key])) for key in saved)


def test_so_do_numbers_in_containers_that_start_with_no_array(jax, tmp_path):
    @dataclasses.dataclass
    class Totals:
        loss: object

    one = jax.numpy.asarray(1)
    saved, resumed = {"at": Progress(one, (Totals(one / 2),))}, {"at": Progress(0, (Totals(0.0),))}
    Checkpoint(run=resumed).read(Checkpoint(run=saved).write(tmp_path / "c"), strict=True).assert_consumed()
    assert repr(resumed) == repr(saved)


def test_the_counters_of_an_nnx_module_come_back_and_what_it_hides_is_named(jax, nnx, tmp_path, told):
    class Net(nnx.Module):
        def __init__(self):
            self.layer, self.calls, self.seen = nnx.Linear(1, 1, rngs=nnx.Rngs(0)), nnx.Variable(0), nnx.data(0)
            self.scale = nnx.Variable(jax.numpy.asarray(1.0))

    saved, resumed = Net(), Net()
    saved.scale.set_value(jax.numpy.ones(()))
    saved.calls.set_value(jax.numpy.asarray(3))
    saved.seen = jax.numpy.asarray(4)
    Checkpoint(net=resumed).read(Checkpoint(net=saved).write(tmp_path / "c"), strict=True).assert_consumed()
    assert (resumed.calls[...], resumed.seen, resumed.scale.get_value().weak_type) == (3, 4, False)
    saved.noise, saved.shift, saved.seen = np.random.default_rng(), functools.partial(np.add, np.ones(1)), 4
    assert told(net=saved) == ["'noise' in 'net'", "'shift' in 'net', a partial,", "'seen' in 'net'"]


def test_what_a_torch_module_has_not_registered_is_named_unless_it_is_saved_too(torch, tmp_path, told):
    net = torch.nn.Sequential(torch.nn.LSTM(1, 1), torch.nn.DataParallel(torch.nn.Linear(1, 1)))
    net[0].heads, net.noise = [torch.nn.Linear(1, 1)], torch.Generator()
    net.mask, net.activations, net.first = torch.ones(1), [torch.nn.ReLU()], [net[0]]
    assert told(net=net) == ["'noise' in 'net'", "'0.heads' in 'net'"]
    Checkpoint(net=net, heads=net[0].heads, noise=PerRank(net.noise)).write(tmp_path / "c")


def test_a_parameter_that_only_the_optimizer_holds_is_named(torch, tmp_path, told):
    net, temperature = torch.nn.Linear(1, 1), torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.Adam([*net.parameters(), temperature])
    assert told(net=net, optimizer=optimizer) == ["parameter 2 of 'optimizer'"]
    Checkpoint(net=net, temperature=temperature, optimizer=optimizer).write(tmp_path / "c")
    Checkpoint(optimizer=optimizer).write(tmp_path / "c")


def test_what_a_keras_layer_does_not_track_is_named(tf, told):
    import keras

    layer = keras.layers.Dense(1)
    layer.build((1, 1))
    layer.noise, layer.calls, layer.table = np.random.default_rng(), tf.Variable(0), np.ones(1)
    assert told(layer=layer) == ["'noise' in 'layer'", "'calls' in 'layer'"]

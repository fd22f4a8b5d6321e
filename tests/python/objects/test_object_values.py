"""The kinds of value that can be a child, and objects with a `state_dict`."""

import collections
import dataclasses
import random
import types

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, Module, Variable

pytestmark = pytest.mark.filterwarnings("ignore:.*no object took:tensorkeep.CheckpointWarning")


def test_variables_of_every_kind_make_the_round_trip(tmp_path):
    class Note(tk.train.PythonState):
        def __init__(self, text):
            self.text = text

        def serialize(self):
            return self.text

        def deserialize(self, string_value):
            self.text = string_value

    def make(seed, length):
        return Checkpoint(
            parts=tk.train.PartitionedVariable([np.full((size, 2), seed + size) for size in (length, 5 - length)]),
            grown=tk.train.ResizableVariable(np.full(length, seed)),
            words=Variable([f"é{seed}", ""]),
            strided=np.full((4, 4), seed).T[::2],
            note=Note(f"é{seed}"),
            generators=[np.random.default_rng(seed), np.random.RandomState(seed), random.Random(seed)],
        )

    source, target = make(1, 2), make(7, 4)
    target.read(source.write(tmp_path / "c")).assert_consumed()
    for name in ("parts", "grown", "words"):
        np.testing.assert_array_equal(getattr(target, name).numpy(), getattr(source, name).numpy())
    assert (target.strided == 1).all()
    assert target.note.text == "é1"
    assert [one.random() for one in target.generators] == [one.random() for one in source.generators]


class Stateful:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_a_state_dict_comes_back_with_its_types_and_structure(tmp_path):
    state = {
        1: np.arange(3),
        "1": [None, True, 2**100, -0.0, float("inf"), "\udcff", b"\0", 1j, range(3), np.float16(0.1)],
        (1, "a"): collections.OrderedDict(b=collections.Counter({3: 2}), a=({1}, frozenset(), np.ones((2, 0)))),
        None: collections.deque([np.array(1.5)], 5),
    }
    constant = np.zeros(3, int)
    target = Stateful({1: constant, "stale": np.ones(1)})
    Checkpoint(it=target).read(Checkpoint(it=Stateful(state)).write(tmp_path / "c")).assert_consumed()
    assert repr(target.state) == repr(state)
    assert not constant.any()


def test_a_state_dict_is_never_pickled(tmp_path):
    with pytest.raises(tk.UnsupportedError, match=r"'it'.*function at 'a/0'"):
        Checkpoint(it=Stateful({"a": [lambda: 0]})).write(tmp_path / "c")
    tensors = tk.load(Checkpoint(it=Stateful({}), w=np.ones(1)).write(tmp_path / "c"))
    for state in ('{"os.system":"true"}', '{"tensor":0}', '{"numpy":["O","00"]}', "[" * 100_000, '{"dict":3}'):
        tensors["it/.ATTRIBUTES/STATE_DICT_JSON"] = f'{{"state":{state},"tensors":[]}}'
        w = np.zeros(1)
        with pytest.raises(tk.CorruptError, match="malformed"):
            Checkpoint(it=Stateful({}), w=w).read(tk.save(tmp_path / "bad", tensors))
        assert w == 0


def test_dataclasses_and_the_state_dict_of_a_module_are_honoured(tmp_path):
    @dataclasses.dataclass
    class Parameters:
        kernel: np.ndarray
        rate: float = 0.1

    class Both(Stateful, Module):
        pass

    step = same = Variable(1)
    step += 3
    step -= 1
    path = Checkpoint(all=[Parameters(np.ones(1))], both=Both({"n": 5}), step=step).write(tmp_path / "c")
    target = Checkpoint(all=[Parameters(np.zeros(1))], both=Both({}), step=Variable(0))
    target.read(path).assert_consumed()
    assert (target.all[0].kernel, target.both.state, int(target.step), step) == (1, {"n": 5}, 3, same)


@pytest.mark.parametrize("value", [np.zeros(()) + 1, types.SimpleNamespace(w=[np.ones(1)]), iter([np.ones(1)])])
def test_what_looks_like_state_is_not_dropped_in_silence(tmp_path, value):
    with pytest.warns(tk.CheckpointWarning, match="left out") as caught:
        Checkpoint(net={"it": value, "act": np.tanh}).write(tmp_path / "c")
    assert [str(one.message)[:4] for one in caught if "left out" in str(one.message)] == ["'it'"]


def test_a_refusal_by_load_state_dict_names_the_checkpoint(tmp_path):
    class Picky(Stateful):
        def load_state_dict(self, state):
            raise RuntimeError("not this")

    path = Checkpoint(it=Stateful({})).write(tmp_path / "given")
    with pytest.raises(tk.MismatchError, match=r"given.*partly restored.*not this"):
        Checkpoint(it=Picky({})).read(path)

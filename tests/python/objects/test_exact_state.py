"""State comes back exactly, or the user is told at the save."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import pathlib
import random
import types
import warnings

import ml_dtypes
import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, CheckpointManager, Module, PerRank, Tree, Variable

Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass
class Open:
    left: object
    right: object


@dataclasses.dataclass(frozen=True)
class Frozen:
    left: object
    right: object


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Settings(dict):
    pass


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, value):
        return value * self.factor


class Stateful:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def read_only(array):
    array.flags.writeable = False
    return array


def closure_over(array):
    return lambda: array


def leaves(jax, torch):
    """By name, a function that makes different values of one kind from 1 and from 2."""
    return {
        "array": lambda n: np.full((2, 3), n, np.float32),
        "bfloat16": lambda n: np.full(2, n, ml_dtypes.bfloat16),
        "big-endian": lambda n: np.full(2, n, ">f4"),
        "read-only": lambda n: read_only(np.full(2, n)),
        "text": lambda n: np.array(["é" * (4 - n), ""]),
        "variable text": lambda n: np.array(["é" * n], np.dtypes.StringDType()),
        "bytes": lambda n: np.array([b"x" * (4 - n)]),
        "text objects": lambda n: np.array([f"é{n}\0"], object),
        "mixed objects": lambda n: np.array([f"{n}", b"b"], object),
        "masked": lambda n: np.ma.array([1, 2], mask=[n == 1, False]),
        "matrix": lambda n: np.full((1, 1), n).view(np.matrix),
        "dates": lambda n: np.array([n], "M8[s]"),
        "numpy scalar": lambda n: np.float16(n),
        "numpy flag": lambda n: np.bool_(n == 1),
        "variable": lambda n: Variable(n),
        "int": lambda n: 10**20 + n,
        "float": lambda n: n / 3,
        "flag": lambda n: n == 1,
        "str": lambda n: f"é{n}",
        "set": lambda n: {n, 7},
        "path": lambda n: pathlib.Path(f"run/{n}"),
        "duration": lambda n: datetime.timedelta(n),
        "enum": lambda n: Colour(n),
        "generator": np.random.default_rng,
        "closure": lambda n: closure_over(np.full(1, n)),
        "partial": lambda n: functools.partial(np.add, np.full(1, n)),
        "callable": lambda n: Scaler(np.full(1, n)),
        "method": lambda n: Scaler(np.full(1, n)).__call__,
        "torch": lambda n: torch.full((2,), float(n), requires_grad=True),
        "jax": lambda n: jax.numpy.full(2, n, "bfloat16"),
        "weak": lambda n: jax.numpy.asarray(float(n)),
        "key": jax.random.key,
    }


CONTAINERS = {
    "dict": lambda a, b: {"a": a, "b": b},
    "numbered": lambda a, b: {1: a, 2: b},
    "list": lambda a, b: [a, b],
    "tuple": lambda a, b: (a, b),
    "named": Pair,
    "dataclass": Open,
    "frozen": Frozen,
    "ordered": lambda a, b: collections.OrderedDict(z=a, a=b),
    "default": lambda a, b: collections.defaultdict(list, a=a, b=b),
    "subclass": lambda a, b: Settings(a=a, b=b),
    "deque": lambda a, b: collections.deque([a, b], 3),
    "proxy": lambda a, b: types.MappingProxyType({"a": a, "b": b}),
    "user dict": lambda a, b: collections.UserDict(a=a, b=b),
}


def random_plan(chance, kinds, depth):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(kinds)
    return chance.choice(list(CONTAINERS)), random_plan(chance, kinds, depth - 1), random_plan(chance, kinds, depth - 1)


def build(plan, makers, number):
    if isinstance(plan, str):
        return makers[plan](number)
    return CONTAINERS[plan[0]](*(build(part, makers, number) for part in plan[1:]))


def fingerprint(value):
    """Equal only for values of the same types and bits, all the way down."""
    kind = type(value)
    if hasattr(value, "weak_type") or "PRNGKey" in kind.__name__ or isinstance(value, np.ndarray | Variable):
        return kind, repr(value), getattr(value, "dtype", None)
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state)
    if hasattr(value, "items"):
        return kind, [(key, fingerprint(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return kind, list(map(fingerprint, value))
    return (kind, fingerprint(vars(value))) if dataclasses.is_dataclass(value) else (kind, repr(value))


HOLDERS = {
    "container": (lambda nest: {"it": nest}, lambda holder: holder["it"]),
    "tree": (Tree, lambda holder: holder.value),
    "state_dict": (Stateful, lambda holder: holder.state),
    "per rank": (PerRank, lambda holder: holder.value),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_any_nest_comes_back_exactly_or_the_save_says_that_it_will_not(jax, torch, tmp_path, holder):
    wrap, unwrap = HOLDERS[holder]
    makers, chance = leaves(jax, torch), random.Random(holder)
    plans = [*makers, *(random_plan(chance, chance.sample(list(makers), 2), 3) for _ in range(250))]
    exact = 0
    for plan in plans:
        source, target = (Checkpoint(it=wrap(build(plan, makers, number))) for number in (1, 2))
        with warnings.catch_warnings():
            warnings.simplefilter("error", tk.CheckpointWarning)
            try:
                path = source.write(tmp_path / "c", durable=False)
            except (tk.CheckpointWarning, tk.InvalidArgumentError, tk.UnsupportedError):
                continue
            target.read(path, strict=True).assert_consumed()
        assert fingerprint(unwrap(target.it)) == fingerprint(unwrap(source.it)), plan
        exact += 1
    assert exact > (30 if holder == "container" else 100)


def test_a_tree_needs_no_template_for_what_the_program_has_imported(jax, torch, tmp_path):
    refused = {"mixed objects", "masked", "dates", "generator", "closure", "partial", "callable", "method"}
    nest = {name: make(1) for name, make in leaves(jax, torch).items() if name not in refused}
    nest |= {name: make(np.ones(1), 2) for name, make in CONTAINERS.items() if name not in ("proxy", "user dict")}
    nest[(1, "key")] = argparse.Namespace(rate=0.1, dtype=np.dtype("f2"), layer=torch.nn.GELU, size=torch.Size([2]))
    assert fingerprint(tk.load_tree(tk.save_tree(tmp_path / "t", nest))) == fingerprint(nest)


@pytest.mark.parametrize(
    ("saved", "fresh"),
    [
        (np.array(["cat"]), np.array(["dog"])),
        (np.array(["cat"]), np.array(["mouse"])),
        (np.array(["cat"], object), np.empty(1, object)),
        (np.array([b"cat"], object), np.empty(1, object)),
        (np.arange(3, dtype=">f4"), np.zeros(3, ">f4")),
    ],
)
def test_a_manager_restores_text_and_big_endian_arrays_in_place(tmp_path, saved, fresh):
    CheckpointManager(Checkpoint(x=saved), tmp_path, 1).save()
    CheckpointManager(Checkpoint(x=fresh), tmp_path, 1).restore_or_initialize()
    assert fresh.tolist() == saved.tolist()


def test_strings_that_the_checkpoint_lacks_are_left_alone(tmp_path):
    words = Variable(["kept"], "words")
    Checkpoint(words=words, w=Variable(1, "w")).read(tk.save(tmp_path / "m", {"w": np.int32(2)}))
    assert words.numpy().tolist() == [b"kept"]


def warnings_of_a_save(path, **children):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        Checkpoint(**children).write(path)
    return [str(one.message).partition(";")[0] for one in seen]


def test_plain_values_in_a_container_stay_unstored_and_are_named(tmp_path):
    told = warnings_of_a_save(tmp_path / "c", run={"progress": {"epoch": 3, "git": "abc", "best": None}})
    assert told == ["'epoch', 'git' in 'run/progress' are left out of the checkpoint"]
    assert list(tk.open(tmp_path / "c")) == ["_CHECKPOINTABLE_OBJECT_GRAPH"]


def test_a_modules_settings_and_functions_give_no_warning_but_a_number_that_changes_does(tmp_path):
    net = Module()
    net.w, net.units, net.seen, net.kernel_size = np.ones(1), 8, 0, (3, 3)
    net.activation, net.weights = np.tanh, closure_over(net.w)
    assert warnings_of_a_save(tmp_path / "c", net=net) == []
    net.seen += 64
    assert warnings_of_a_save(tmp_path / "c", net=net) == ["'seen' in 'net' is left out of the checkpoint"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_a_counter_reaches_each_end_of_its_range_and_then_raises(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    counter = Variable([high - 1, low + 1], dtype=dtype)
    counter.assign_add([1, 0]).assign_sub([0, 1])
    steps = [lambda: counter.assign_add(1), lambda: counter.assign_sub(1), lambda: counter.assign_add([0, -1])]
    for step in [*steps, lambda: counter.assign(np.array([-1 if low == 0 else 2**63] * 2))]:
        with pytest.raises(OverflowError, match="wider dtype"):
            step()
    assert counter.numpy().tolist() == [high, low]


def test_a_saver_follows_a_resizable_variable(tmp_path):
    variable = tk.train.ResizableVariable(np.zeros(2))
    saver = tk.train.Saver({"v": variable})
    variable.assign([7.0, 8.0, 9.0])
    assert tk.load(saver.save(tmp_path / "m"))["v"].tolist() == [7, 8, 9]
    for values in ([1.0, 2.0, 3.0], [4.0]):
        saver.restore(tk.save(tmp_path / "n", {"v": np.array(values)}))
        assert variable.numpy().tolist() == values


def test_a_saver_warns_once_of_arrays_that_it_could_not_restore(tmp_path):
    saver = tk.train.Saver({"fine": np.ones(1), "text": np.array(["cat"])})
    with pytest.warns(tk.CheckpointWarning, match="cannot restore 'text' as") as seen:
        [saver.save(tmp_path / "m") for _ in range(2)]
    assert len(seen) == 1

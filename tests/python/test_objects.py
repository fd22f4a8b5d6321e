"""Object graphs, Checkpoint and its status, with no other framework."""

import collections
import copy
import dataclasses
import gc
import json
import os
import random
import subprocess
import sys
import types
import warnings

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, Module, Optimizer, Variable

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"

pytestmark = pytest.mark.filterwarnings("ignore:.*no object took:tensorkeep.CheckpointWarning")


def module(**children):
    made = Module()
    for name, child in children.items():
        setattr(made, name, child)
    return made


def keys_in(path):
    return [key.removesuffix(VALUE) for key in tk.open(path) if key != GRAPH]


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


def as_protobuf_json(graph):
    """The form of `object_graph` in the fixtures, which leaves out what is at its default."""

    def record(**fields):
        return {name: value for name, value in fields.items() if value}

    return [
        record(
            children=[record(node_id=child.id, local_name=name) for name, child in node.children.items()],
            attributes=[record(name=a.name, full_name=a.full_name, checkpoint_key=a.key) for a in node.attributes],
            slot_variables=[
                record(original_variable_node_id=s.variable.id, slot_name=s.name, slot_variable_node_id=s.node.id)
                for s in node.slots
            ],
            registered_saver=node.registered_saver
            and record(name=node.registered_saver[0], object_name=node.registered_saver[1]),
        )
        | ({} if node.has_checkpoint_values is None else {"has_checkpoint_values": node.has_checkpoint_values})
        for node in graph
    ]


def test_every_graph_that_tensorflow_wrote_decodes_and_prints(fixtures, command):
    cases = [(path.parent, json.loads(path.read_text())) for path in fixtures.glob("*/expected.json")]
    cases = [(folder, expected) for folder, expected in cases if "object_graph" in expected]
    assert len(cases) >= 9
    for folder, expected in cases:
        graph = tk.train.load_object_graph(folder / expected["open"])
        assert as_protobuf_json(graph) == expected["object_graph"]["nodes"], folder
        assert {key for node in graph for key in node.keys} == set(expected["tensors"]) - {GRAPH}
        assert all(graph[node.path] is node for node in graph)
        printed = command("tree", folder / expected["open"])
        assert (printed.returncode, printed.stderr) == (0, "")


def test_ids_are_breadth_first_and_a_shared_object_is_stored_once(tmp_path):
    w, z, empty = Variable(1.0, "w"), Variable(2.0), Module()
    net = module(z=z, w=w, empty=empty)
    net.me = net
    checkpoint = Checkpoint(net=net, alias=w)
    path = checkpoint.save(tmp_path / "c")
    assert keys_in(path) == ["alias", "net/z", "save_counter"]
    assert tk.train.list_objects(checkpoint) == [checkpoint, w, net, checkpoint.save_counter, z, empty]
    live, stored = tk.train.object_graph(checkpoint), tk.train.load_object_graph(path)
    assert as_protobuf_json(live) == as_protobuf_json(stored)
    assert (live.node_of(z).id, live.node_of(z).path, live["net/me/w"].object) == (4, "net/z", w)
    assert [node.path for node in stored if not node.has_checkpoint_values] == ["net/empty"]
    assert stored.named("w") == [stored.root["net"]["w"]]
    assert stored["net/z"].read() == 2
    with pytest.raises(tk.NotFoundError, match="'z', 'w'"):
        stored["net"]["y"]


def test_containers_give_positions_fields_and_escaped_keys(tmp_path):
    pair = collections.namedtuple("pair", "x y")(np.ones(1), 3)
    net = module(l=[np.ones(1), 5, np.ones(2)], d={"a/b.c": np.ones(1), 7: [1]}, p=pair, n=3, s={1}, t=(1, (2,)))
    path = Checkpoint(net).write(tmp_path / "c")
    assert keys_in(path) == ["d/a.Sb..c", "l/0", "l/2", "p/x"]
    graph = tk.train.load_object_graph(path)
    assert list(graph.root.children) == ["l", "d", "p", "root"]
    assert list(graph["p"].children) == ["x", "0"]
    assert keys_in(Checkpoint(np.ones(1)).write(tmp_path / "root")) == [""]


def test_what_cannot_be_tracked_is_refused_with_its_place(tmp_path):
    with pytest.raises(ValueError, match="'step' cannot be a int"):
        Checkpoint(step=3)
    with pytest.raises(ValueError, match=r"'net/d'.*key 1"):
        Checkpoint(net=module(d={1: [np.ones(1)]})).write(tmp_path / "c")
    with pytest.raises(ValueError, match="another child called 'w'"):
        Checkpoint(module(w=np.ones(1)), w=np.ones(1))
    with pytest.raises(ValueError, match="cannot be called 'save'"):
        Checkpoint(save=np.ones(1))
    with pytest.raises(tk.UnsupportedError, match=r"'when'.*datetime"):
        Checkpoint(when=np.zeros(1, "M8[s]")).write(tmp_path / "c")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("edit", [lambda items: items.pop(0), lambda items: items.__setitem__(1, np.ones(1))])
def test_a_list_may_grow_but_its_elements_may_not_move(tmp_path, edit):
    items, table = [np.ones(1), np.ones(1), 0], {"a": np.ones(1)}
    checkpoint = Checkpoint(net=module(nest={"items": items}, table=table))
    items.append(np.ones(1))
    items[2] = 1
    table["a"] = np.ones(2)
    assert len(keys_in(checkpoint.write(tmp_path / "c"))) == 4
    edit(items)
    with pytest.raises(ValueError, match="removed or replaced"):
        checkpoint.write(tmp_path / "c")
    checkpoint.net.nest = checkpoint.net.nest
    checkpoint.write(tmp_path / "c")


def test_untracked_attributes_and_properties_are_no_children(tmp_path):
    class Net(Module):
        untracked = ("data",)
        weight = property(lambda self: self._weight, lambda self, value: setattr(self, "_weight", value))

    net = Net()
    net.data, net.weight = np.ones(3), np.ones(1)
    assert keys_in(Checkpoint(net=net).write(tmp_path / "c")) == ["net/_weight"]


@pytest.mark.parametrize("link", [lambda inner: module(next=inner), lambda inner: (inner,), lambda inner: [inner]])
def test_a_chain_100000_deep_is_saved_and_restored(tmp_path, link):
    end = chain = np.arange(3)
    for _ in range(100_000):
        chain = link(chain)
    checkpoint = Checkpoint(chain=chain)
    path = checkpoint.write(tmp_path / "c")
    end[:] = 0
    checkpoint.read(path).assert_consumed()
    assert end.tolist() == [0, 1, 2]


def optimizer_for(*variables):
    optimizer = Optimizer()
    for name in "vm":
        for variable in reversed(variables):
            optimizer.add_slot(variable, name).assign(variable.numpy() + ord(name))
    return optimizer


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


def test_stand_ins_give_values_and_names_but_not_keys(tmp_path):
    w, other = Variable(1.0, "w"), np.ones(1)
    path = Checkpoint(w=w, other=other).write(tmp_path / "c", object_map={w: Variable(9.0, "copy")})
    graph = tk.train.load_object_graph(path)
    assert (graph["w"].read(), graph["w"].attributes[0].full_name, graph["other"].read()) == (9, "copy", 1)


def test_save_counts_and_records_only_what_succeeded(tmp_path):
    checkpoint = Checkpoint(w=np.ones(1))
    assert keys_in(checkpoint.write(tmp_path / "new" / "plain")) == ["w"]
    assert tk.train.latest_checkpoint(tmp_path / "new") is None
    first, second = checkpoint.save(tmp_path / "p"), checkpoint.save(tmp_path / "p")
    assert tk.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths == [second]
    with pytest.raises(ZeroDivisionError):
        checkpoint.save(tmp_path / "p", write_callbacks=[lambda: 1 / 0])
    assert (int(checkpoint.save_counter), tk.train.latest_checkpoint(tmp_path)) == (2, second)
    checkpoint.restore(first).assert_consumed()
    assert checkpoint.save(tmp_path / "p") == second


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


def test_shards_follow_a_size_or_a_function(tmp_path):
    checkpoint = Checkpoint(a=np.arange(1000.0), b=np.arange(10.0))
    checkpoint.write(tmp_path / "size", max_shard_bytes=1024)
    sizes = [file.stat().st_size for file in tmp_path.glob("size.data*")]
    assert len(sizes) >= 8
    assert max(sizes) <= 1024
    checkpoint.write(tmp_path / "chosen", shard_of=lambda key, nbytes: int(nbytes > 100))
    assert (tmp_path / "chosen.data-00001-of-00002").stat().st_size == 8000
    for name in ("size", "chosen"):
        a = np.zeros(1000)
        Checkpoint(a=a).read(tmp_path / name).expect_partial()
        assert (a == checkpoint.a).all()


def test_tree_shows_shapes_sizes_sharing_and_slots(tmp_path, command):
    w = Variable(np.zeros((16, 16), np.float32), "dense/kernel")
    optimizer = Optimizer()
    optimizer.add_slot(w, "m")
    net = module(dense=module(kernel=w), tied=module(deep=module(kernel=w)), idle=Module())
    setattr(net, "\x1b[2J", np.zeros(1, np.int8))
    path = Checkpoint(net=net, opt=optimizer).write(tmp_path / "c")
    assert command("tree", path).stdout.splitlines() == [
        f"{path}  2.0 KiB",
        "├─ net  2.0 KiB",
        "│  ├─ dense  2.0 KiB",
        "│  │  └─ kernel  float32 [16, 16]  1.0 KiB  'dense/kernel'",
        "│  │     └─ (slot m of opt)  float32 [16, 16]  1.0 KiB  'dense/kernel/m'",
        "│  ├─ tied",
        "│  │  └─ deep",
        "│  │     └─ kernel -> net/dense/kernel  float32 [16, 16]  1.0 KiB",
        "│  └─ \\x1b[2J  int8 [1]  1 B",
        "└─ opt",
    ]
    assert "idle" in command("tree", path, "--all").stdout
    assert command("tree", path, "--from", "net/tied", "--depth", 1).stdout == "net/tied  2.0 KiB\n└─ deep  2.0 KiB\n"
    assert command("tree", path, "--from", "nowhere").returncode == 1
    assert "name-based" in command("tree", tk.save(tmp_path / "names", {"w": 1})).stderr


def test_using_objects_imports_no_framework(tmp_path):
    script = f"""
import sys, numpy, tensorkeep as tk
checkpoint = tk.train.Checkpoint(w=numpy.ones(1))
checkpoint.restore(checkpoint.save({str(tmp_path / "c")!r}))
assert not {{"torch", "tensorflow", "keras", "jax", "fsspec", "mpi4py"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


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
        Checkpoint(net={"it": value, "settings": types.SimpleNamespace(n=1), "act": np.tanh}).write(tmp_path / "c")
    assert [str(one.message)[:4] for one in caught if "left out" in str(one.message)] == ["'it'"]


def test_a_refusal_by_load_state_dict_names_the_checkpoint(tmp_path):
    class Picky(Stateful):
        def load_state_dict(self, state):
            raise RuntimeError("not this")

    path = Checkpoint(it=Stateful({})).write(tmp_path / "given")
    with pytest.raises(tk.MismatchError, match=r"given.*partly restored.*not this"):
        Checkpoint(it=Picky({})).read(path)


def test_a_saver_follows_an_array_that_was_replaced_in_its_dict(tmp_path):
    weights = {"w": np.zeros(1)}
    saver = tk.train.Saver(weights)
    weights["w"] = weights["w"] + 1
    path = saver.save(tmp_path / "m")
    weights["w"] = np.zeros(1)
    saver.restore(path)
    assert tk.load(path)["w"] == weights["w"] == 1

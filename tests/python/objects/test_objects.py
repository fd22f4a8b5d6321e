"""Object graphs, and how a Checkpoint writes them."""

import collections
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tensorkeep as tk
from object_samples import GRAPH, keys_in, module
from tensorkeep.train import Checkpoint, Module, Optimizer, Variable

pytestmark = pytest.mark.filterwarnings("ignore:.*no object took:tensorkeep.CheckpointWarning")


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
    live, stored = tk.train.live_object_graph(checkpoint), tk.train.load_object_graph(path)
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

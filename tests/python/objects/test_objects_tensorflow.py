"""Object checkpoints and managed folders, judged by TensorFlow in both directions."""

import collections
import importlib
import random
from types import SimpleNamespace

import numpy as np
import pytest

import tensorkeep as tk

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
# Not ".ATTRIBUTES": TensorFlow cannot restore its own checkpoints that have an edge of that name.
NAMES = ["a", "b", "kernel", "0", "1", "x.y", "x/y", "..", ".S", "/", "é ü", ".OPTIMIZER_SLOT", "a b", "Z", "_", "10"]
Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(scope="module")
def theirs(tf):
    class Optimizer(tf.Module):
        """The least that TensorFlow takes for an optimizer with slots."""

        def __init__(self):
            object.__setattr__(self, "slots", {})

        def add_slot(self, variable, name, value):
            full_name = f"{variable.name.removesuffix(':0')}/{name}"
            self.slots[id(variable), name] = tf.Variable(value, name=full_name)

        def get_slot(self, variable, name):
            return self.slots.get((id(variable), name))

        def get_slot_names(self):
            return sorted({name for _, name in self.slots})

        def _create_or_restore_slot_variable(self, slot_variable_position, slot_name, variable):
            return self.get_slot(variable, slot_name)

    return SimpleNamespace(
        Checkpoint=tf.train.Checkpoint,
        Module=tf.Module,
        Optimizer=Optimizer,
        Variable=lambda value, name: tf.Variable(value, name=name),
    )


def random_objects(library, seed, offset):
    """The same graph from either library, with `offset` added to each value. Returns it and its variables."""
    rng = random.Random(seed)
    variables = []
    modules = [library.Module(), library.Optimizer(), library.Optimizer()]
    modules += [library.Module() for _ in range(rng.randrange(4))]

    def values():
        shape = [rng.randrange(4) for _ in range(rng.randrange(3))]
        return np.full(shape, rng.randrange(100) + offset, rng.choice(["float32", "int64", "float16", "uint8"]))

    def child(depth):
        kind = rng.randrange(9 if depth else 5)
        if kind < 2 or (kind == 2 and not variables):
            variables.append(library.Variable(values(), rng.choice(["w", "dense/kernel", "Variable"])))
            return variables[-1]
        if kind < 5:
            return [lambda: rng.choice(variables), lambda: rng.choice(modules), lambda: 5][kind - 2]()
        items = [child(depth - 1) for _ in range(2 if kind == 8 else rng.randrange(4))]
        return [list, tuple, lambda it: dict(zip(rng.sample(NAMES, 4), it, strict=False)), Pair._make][kind - 5](items)

    for module in modules:
        for name in rng.sample(NAMES, rng.randrange(1, 5)):
            setattr(module, name, child(2))
    slots = []
    for optimizer in modules[1:3]:
        for variable in rng.sample(variables, min(3, len(variables))):
            for name in rng.sample(["v", "m", "m.x"], 2):
                optimizer.add_slot(variable, name, values())
                slots.append(optimizer.get_slot(variable, name))
    children = {"zeta": modules[0], "opt": modules[1], "Rest": list(modules[2:])}
    root = modules[0] if seed % 4 == 0 else None
    return library.Checkpoint(root, **children), variables + slots


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_the_same_files_and_are_consumed_both_ways(theirs, tmp_path, seed):
    ours, our_variables = random_objects(tk.train, seed, 0)
    reference, their_variables = random_objects(theirs, seed, 0)
    our_path, their_path = ours.save(tmp_path / "ours"), reference.save(str(tmp_path / "theirs"))
    assert list(tk.open(our_path)) == list(tk.open(their_path))
    assert tk.open(our_path)[GRAPH].item() == tk.open(their_path)[GRAPH].item()
    for suffix in (".index", ".data-00000-of-00001"):
        assert (tmp_path / f"ours-1{suffix}").read_bytes() == (tmp_path / f"theirs-1{suffix}").read_bytes()

    for library, path, originals in ((theirs, our_path, our_variables), (tk.train, their_path, their_variables)):
        checkpoint, variables = random_objects(library, seed, 1)
        checkpoint.restore(path).assert_consumed()
        for variable, original in zip(variables, originals, strict=True):
            np.testing.assert_array_equal(variable.numpy(), original.numpy())


def doubled(path, destination, nodes):
    tensors = tk.load(path)
    for node in nodes:
        tensors[node.key] *= 2
    return tk.save(destination, tensors)


@pytest.mark.parametrize(
    ("package", "kernel_path"),
    [("keras", "model/_functional/_operations/4/_kernel"), ("tf_keras", "model/layer-3/kernel")],
)
def test_a_keras_weight_is_found_by_its_layer_changed_and_restored(tf, tmp_path, package, kernel_path):
    keras = importlib.import_module(package)

    def trained():
        layers = keras.layers
        stack = [layers.Dense(4), layers.ReLU(), layers.BatchNormalization(), layers.Dense(2, name="head")]
        model = keras.Sequential([keras.Input((3,)), *stack], name="net")
        optimizer = (keras.optimizers.legacy if package == "tf_keras" else keras.optimizers).Adam()
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(tf.random.normal((5, 3)), training=True) ** 2)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return tf.train.Checkpoint(model=model, optimizer=optimizer)

    source, target = trained(), trained()
    path = source.save(str(tmp_path / "keras"))
    graph = tk.train.load_object_graph(path)
    kernel = graph[kernel_path]
    assert graph.named("net/head/kernel" if package == "keras" else "head/kernel") == [kernel]
    target.restore(doubled(path, tmp_path / "changed", [kernel])).assert_consumed()
    expected = source.model.get_weights()
    expected[-2] *= 2
    for weight, wanted in zip(target.model.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(weight, wanted)

    # The same edges lead live objects of ours to it.
    child = array = np.zeros((4, 2), np.float32)
    for name in reversed(kernel_path.split("/")):
        child = {name: child}
    optimizer = tk.train.Optimizer()
    tk.train.Checkpoint(optimizer=optimizer, **child).read(path).expect_partial().assert_existing_objects_matched()
    np.testing.assert_array_equal(2 * array, expected[-2])
    if package == "tf_keras":
        moment = source.optimizer.get_slot(source.model.layers[-1].kernel, "m")
        np.testing.assert_array_equal(optimizer.get_slot(array, "m").numpy(), moment.numpy())


def test_the_two_managers_resume_each_others_folder_in_turns(tf, tmp_path):
    for turn in range(6):
        library, variable = (tk.train, tk.train.Variable(0)) if turn % 2 else (tf.train, tf.Variable(0))
        manager = library.CheckpointManager(library.Checkpoint(step=variable), str(tmp_path), max_to_keep=3)
        assert manager.restore_or_initialize() == (str(tmp_path / f"ckpt-{2 * turn}") if turn else None)
        for number in (2 * turn + 1, 2 * turn + 2):
            variable.assign_add(1)
            assert (manager.save(), int(variable)) == (str(tmp_path / f"ckpt-{number}"), number)
        kept = [str(tmp_path / f"ckpt-{n}") for n in range(max(1, number - 2), number + 1)]
        assert manager.checkpoints == kept
        assert {str(index.with_suffix("")) for index in tmp_path.glob("*.index")} == set(kept)


def test_tensorflow_reads_a_folder_with_metrics_pins_and_small_shards(tf, tmp_path):
    checkpoint = tk.train.Checkpoint(w=np.arange(100.0))
    manager = tk.train.CheckpointManager(checkpoint, tmp_path, 1, keep_best=1, max_shard_bytes=256, asynchronous=True)
    manager.save(pin=True), manager.save(metric=1), manager.save(metric=2), manager.save(), manager.wait()
    w = tf.Variable(np.zeros(100))
    reference = tf.train.CheckpointManager(tf.train.Checkpoint(w=w), str(tmp_path), 5)
    assert reference.restore_or_initialize() == manager.latest_checkpoint
    assert reference.checkpoints == manager.checkpoints == [str(tmp_path / f"ckpt-{n}") for n in (1, 2, 4)]
    np.testing.assert_array_equal(w.numpy(), checkpoint.w)


def test_tables_host_state_and_sharded_variables_go_both_ways(tf, tmp_path):
    class Table(tk.train.SaveableObject):
        def __init__(self):
            self.items = {}
            keys = tk.train.SaveSpec(lambda: np.array(list(self.items), np.int64), "", "table-keys", np.int64, "")
            values = tk.train.SaveSpec(lambda: np.array([*self.items.values()]), "", "table-values", np.float64, "")
            super().__init__(None, [keys, values], "table")

        def restore(self, restored_tensors, restored_shapes):
            self.items = dict(zip(*(tensor.tolist() for tensor in restored_tensors), strict=True))

    def note(base, text):
        methods = {"serialize": lambda it: it.text, "deserialize": lambda it, value: setattr(it, "text", value)}
        return type("Note", (base,), methods | {"text": text})()

    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float64, -1.0)
    table.insert(tf.constant([3, 4], tf.int64), tf.constant([0.5, 1.5], tf.float64))
    whole = tf.Variable(np.arange(5.0))
    reference = tf.train.Checkpoint(t=table, p=note(tf.train.experimental.PythonState, "theirs"), w=whole)
    parts = tk.train.PartitionedVariable([np.zeros(2), np.zeros(3)])
    ours = tk.train.Checkpoint(t=Table(), p=note(tk.train.PythonState, ""), w=parts)
    their_path = reference.write(str(tmp_path / "theirs"))
    ours.read(their_path).assert_consumed()
    assert (ours.t.items, ours.p.text, parts[1].numpy().tolist()) == ({3: 0.5, 4: 1.5}, "theirs", [2, 3, 4])

    ours.t.items[9], ours.p.text = 2.5, "ours"
    parts[0].assign([7, 8])
    our_path = ours.write(tmp_path / "ours")
    assert list(tk.open(our_path)) == list(tk.open(their_path))
    reference.read(our_path).assert_consumed()
    assert (float(table.lookup(tf.constant(9, tf.int64))), reference.p.text) == (2.5, b"ours")
    assert whole.numpy().tolist() == [7, 8, 2, 3, 4]


def test_a_saved_model_folder_and_tensorflows_own_variables_can_be_restored(tf, tmp_path):
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0])
    tf.saved_model.save(module, str(tmp_path))
    w = tf.Variable([0.0, 0.0])
    tk.train.Checkpoint(w=w).read(tmp_path).assert_consumed()
    assert w.numpy().tolist() == [1, 2]

"""The Saver and its neighbours, with TensorFlow as the judge."""

import dataclasses
import os
import random
import types

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep import train

V1_DTYPES = ["float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64", "int64", "bool"]
V1_DTYPES += ["uint16", "complex128", "float16"]


def random_array(rng, dtype, shape):
    if dtype == "string":
        return np.array([rng.bytes(rng.integers(200)) for _ in range(int(np.prod(shape)))], object).reshape(shape)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if np.dtype(dtype).kind in "iu":
        return np.frombuffer(rng.bytes(size), dtype).reshape(shape).copy()
    return np.asarray(rng.standard_normal(shape), dtype)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "checkpoint"}


def as_bytes(array):
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    return array.shape, array.tolist() if array.dtype == object else array.tobytes()


class Twins:
    """One random model, held both by TensorFlow and by us."""

    def __init__(self, tf, seed):
        self.tf, self.v1, self.rng = tf, tf.compat.v1, np.random.default_rng(seed)
        self.theirs, self.ours, self.pairs = [], [], []
        self.graph = tf.Graph()
        with self.graph.as_default():
            for name in self.rng.permutation(["w", "b", "scope/a", "scope/a/Adam", "Z"])[: self.rng.integers(1, 6)]:
                self._add(str(name))
            self.inputs = [self.v1.placeholder(their.dtype.base_dtype, their.shape) for their, _ in self.pairs]
            self.assign = [their.assign(value) for (their, _), value in zip(self.pairs, self.inputs, strict=True)]
        self.session = self.v1.Session(graph=self.graph, config=self.v1.ConfigProto(device_count={"CPU": 11}))

    def _add(self, name):
        device = str(self.rng.choice(["", "/cpu:0", "/cpu:2", "/cpu:10"]))
        with self.tf.device(device):
            if self.rng.random() < 0.3:
                their = self.v1.get_variable(name, (5, 2), partitioner=self.v1.fixed_size_partitioner(2))
                our = train.PartitionedVariable(np.split(np.zeros((5, 2), np.float32), [3]), name, devices=[device] * 2)
                self.pairs += zip(their, our, strict=True)
            else:
                shape = tuple(self.rng.integers(0, 4, self.rng.integers(3)))
                value = random_array(self.rng, str(self.rng.choice(V1_DTYPES)), shape)
                their, our = self.v1.Variable(value, name=name), train.Variable(value.copy(), name, device=device)
                self.pairs.append((their, our))
        self.theirs.append(their)
        self.ours.append(our)

    def shuffle(self):
        """Gives both the same new values, and returns them."""
        values = [random_array(self.rng, their.dtype.base_dtype.name, our.shape) for their, our in self.pairs]
        self.session.run(self.assign, dict(zip(self.inputs, values, strict=True)))
        for (_, our), value in zip(self.pairs, values, strict=True):
            our.assign(value)
        return [as_bytes(value) for value in values]

    def their_values(self):
        return [as_bytes(value) for value in self.session.run([their for their, _ in self.pairs])]

    def our_values(self):
        return [as_bytes(our.numpy()) for _, our in self.pairs]

    def their_saver(self, **options):
        with self.graph.as_default():
            return self.v1.train.Saver(self.theirs, **options)

    def their_save(self, saver, *arguments, **options):
        with self.graph.as_default():
            return saver.save(self.session, *arguments, write_meta_graph=False, **options)

    def their_restore(self, saver, path):
        with self.graph.as_default():
            saver.restore(self.session, path)


def state_in(module, folder, name):
    state = module.get_checkpoint_state(str(folder), name)
    paths = [] if state is None else [state.model_checkpoint_path, *state.all_model_checkpoint_paths]
    return [os.path.relpath(path, folder) for path in paths]


@pytest.mark.parametrize("seed", range(40))
def test_both_savers_leave_the_same_files_state_and_values(tf, tmp_path, monkeypatch, seed):
    from tensorflow.python.training import saver as their_module

    choose, twins, now = random.Random(seed), Twins(tf, seed), [1e9]
    monkeypatch.setattr(their_module, "time", types.SimpleNamespace(time=lambda: now[0]))
    options = {
        name: choose.random() < 0.5
        for name in ("sharded", "pad_step_number", "save_relative_paths", "restore_sequentially")
    }
    options |= {
        "max_to_keep": choose.choice([0, 1, 2, 3]),
        "keep_checkpoint_every_n_hours": choose.choice([2, 10000]),
        "write_version": choose.choice([1, 2]),
        "name": choose.choice([None, "foo"]),
    }
    their_saver = twins.their_saver(**options)
    our_saver = train.Saver(twins.ours, **options, durable=False, clock=lambda: now[0])
    their_folder, our_folder, state_name = tmp_path / "theirs", tmp_path / "ours", choose.choice([None, "state"])
    their_folder.mkdir()
    our_folder.mkdir()
    # The departures: sharded V1 is not overwritten, and the deadline moves further after a long pause.
    steps = [None, -3, *range(6)]
    for step in (
        choose.sample(steps, 8) if options["sharded"] and options["write_version"] == 1 else choose.choices(steps, k=8)
    ):
        now[0] += choose.uniform(600, 2400)
        values = twins.shuffle()
        call = {"global_step": step, "latest_filename": state_name, "write_state": choose.random() < 0.9}
        theirs = twins.their_save(their_saver, str(their_folder / "m"), **call)
        ours = our_saver.save(our_folder / "m", **call)

        assert os.path.basename(ours) == os.path.basename(theirs)
        assert files_in(our_folder).keys() == files_in(their_folder).keys()
        assert files_in(our_folder) | {"state": None} == files_in(their_folder) | {"state": None}
        states = [
            state_in(module, folder, state_name)
            for module in (tf.train, train)
            for folder in (their_folder, our_folder)
        ]
        assert states[1:] == states[:1] * 3
        assert [*map(os.path.basename, our_saver.last_checkpoints)] == [
            *map(os.path.basename, their_saver.last_checkpoints)
        ]

    twins.shuffle()
    twins.their_restore(their_saver, ours)
    our_saver.restore(theirs)
    assert twins.their_values() == twins.our_values() == values


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("sharded", [False, True])
def test_each_side_resumes_the_others_folder(tf, tmp_path, version, sharded):
    twins, options = Twins(tf, 100), {"write_version": version, "sharded": sharded, "max_to_keep": 2}
    their_saver = twins.their_saver(**options)
    for step in (1, 2):
        values = twins.shuffle()
        twins.their_save(their_saver, str(tmp_path / "m"), step)
    twins.shuffle()
    our_saver = train.Saver(twins.ours, **options)
    our_saver.restore(train.latest_checkpoint(tmp_path))
    assert twins.our_values() == values

    values = twins.shuffle()
    our_saver.save(tmp_path / "m", 3)
    twins.shuffle()
    their_saver = twins.their_saver(**options)
    twins.their_restore(their_saver, tf.train.latest_checkpoint(tmp_path))
    assert twins.their_values() == values
    their_saver.recover_last_checkpoints(tf.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths)
    twins.their_save(their_saver, str(tmp_path / "m"), 4)
    assert {name[:3] for name in files_in(tmp_path)} == {"m-3", "m-4"}


def test_v1_files_are_byte_for_byte_tensorflows(tf, tmp_path):
    rng = np.random.default_rng(1)
    shapes = [(), (0,), (3, 0), (7, 5), (300, 500)]
    values = {
        f"{dtype}/{shape}": random_array(rng, dtype, shape)
        for dtype in V1_DTYPES
        for shape in shapes[: 4 + (dtype != "string")]
    }
    values |= {f"small/{at}": random_array(rng, "float32", (500,)) for at in range(400)}
    tensors = {name: tf.constant(value, tf.string if value.dtype == object else None) for name, value in values.items()}
    for dtype in (tf.qint8, tf.quint8, tf.qint32):
        limits = np.iinfo(dtype.name[1:])
        values[dtype.name] = np.array([(limits.min,), (limits.max,)], dtype.as_numpy_dtype)
        tensors[dtype.name] = tf.constant([limits.min, limits.max], dtype)
    tf.raw_ops.Save(filename=str(tmp_path / "theirs"), tensor_names=list(tensors), data=list(tensors.values()))
    tk.save(tmp_path / "ours", values, format="v1")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_v1_holds_what_tensorflow_only_reads_and_refuses_the_rest(tf, tmp_path):
    for dtype in ("uint32", "uint64"):
        value = np.array([0, np.iinfo(dtype).max], dtype)
        path = tk.save(tmp_path / "m", {"x": value}, format="v1")
        assert tf.raw_ops.Restore(file_pattern=path, tensor_name="x", dt=dtype).numpy().tolist() == value.tolist()
    with pytest.raises(tk.UnsupportedError, match="bfloat16"):
        tk.save(tmp_path / "m", {"x": np.zeros(1, tf.bfloat16.as_numpy_dtype)}, format="v1")


@pytest.mark.slow
def test_tensorflow_joins_a_tensor_that_is_too_large_for_one_v1_piece(tf, tmp_path):
    rows = np.arange(5500, dtype=np.float32)
    path = tk.save(tmp_path / "m", {"x": np.broadcast_to(rows[:, None], (5500, 100_000))}, format="v1", durable=False)
    column = tf.raw_ops.RestoreSlice(
        file_pattern=path, tensor_name="x", shape_and_slice="5500 100000 -:99999,1", dt=tf.float32
    )
    assert column.numpy().ravel().tolist() == rows.tolist()


def test_a_merge_of_tensorflows_parts_is_byte_for_byte_its_own(tf, tmp_path):
    for side, merge in [
        ("theirs", lambda parts, to: tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=to)),
        ("ours", train.merge_v2_checkpoints),
    ]:
        (tmp_path / side / "m_temp").mkdir(parents=True)
        parts = [str(tmp_path / side / f"m_temp/part-{at}") for at in range(3)]
        for at, part in enumerate(parts):
            tensors = [tf.constant([at, at]), tf.constant(["text"] * at, tf.string)]
            tf.raw_ops.SaveV2(
                prefix=part, tensor_names=["w", f"s{at}"], shape_and_slices=[f"6 {4 - 2 * at},2", ""], tensors=tensors
            )
        merge(parts, str(tmp_path / side / "m"))
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")


def run_meta_graph(tf, path, meta, destination):
    """Restores and saves again with nothing but the `.meta`. Returns the graph's saver and variables."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.train.import_meta_graph(meta)
        saver.restore(session, path)
        saver.save(session, str(destination), write_meta_graph=False, write_state=False)
        return saver, tf.compat.v1.global_variables(), tf.compat.v1.trainable_variables()


@pytest.mark.parametrize("version", [1, 2])
def test_tensorflow_imports_restores_and_saves_with_our_meta(tf, tmp_path, version):
    names = ["a", "a/read", "save/Const", "foo/Const", "_é x:0", "é_x_0"]
    variables = [train.Variable([at, 1.0], name, trainable=name == "a") for at, name in enumerate(names)]
    table = train.SaveableObject(None, [train.SaveSpec(lambda: [b"x", b"y"], "", "keys", "string", "")], "t")
    parts = train.PartitionedVariable([[1, 2], [3]], "p", trainable=False)
    saver = train.Saver(
        [*variables, table, parts], write_version=version, name="foo", max_to_keep=3, filename="default"
    )
    for side in ("ours", "theirs"):
        (tmp_path / side).mkdir()
    path = saver.save(tmp_path / "ours/m", write_meta_graph=True)

    theirs, everything, trainable = run_meta_graph(tf, path, f"{path}.meta", tmp_path / "theirs/m")
    assert theirs.saver_def.SerializeToString() == saver.saver_def.serialize()
    assert train.read_saver_def(path) == train.SaverDef.parse(theirs.saver_def.SerializeToString()) == saver.saver_def
    assert (len(everything), [variable.name for variable in trainable]) == (9, ["a:0"])
    assert everything[0].graph.get_operation_by_name("foo/Const").get_attr("value").string_val == [b"default"]
    assert files_in(tmp_path / "theirs") | {"m.meta": None} == files_in(tmp_path / "ours") | {"m.meta": None}


def test_a_meta_works_for_each_dtype_or_is_refused_before_saving(tf, tmp_path, fixtures):
    import ml_dtypes

    values = {f"tf/{name}": array for name, array in tk.load(fixtures / "tf2.19-v2-dtypes").items()}
    values |= {f"narrow/{name}": array for name, array in tk.load(fixtures / "tf2.19-v2-narrow-dtypes").items()}
    values |= {name: np.ones(2, getattr(ml_dtypes, name)) for name in ("int2", "uint2", "float4_e2m1fn")}
    refused = set()
    for at, (name, array) in enumerate(values.items()):
        try:
            path = train.Saver({name: array}, durable=False).save(tmp_path / f"m{at}", write_meta_graph=True)
        except tk.UnsupportedError:
            assert not train.checkpoint_exists(tmp_path / f"m{at}")
            refused.add(name.split("/")[-1])
            continue
        run_meta_graph(tf, path, f"{path}.meta", tmp_path / "again")
        assert as_bytes(tk.load(tmp_path / "again")[name]) == as_bytes(array)
    assert refused == {"qint16", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"}


def test_a_saver_def_is_read_from_tensorflows_meta_and_saved_model(tf, tmp_path, fixtures):
    from tensorflow.core.protobuf import saved_model_pb2

    def fields(message):
        return train.SaverDef(*(getattr(message, field.name) for field in dataclasses.fields(train.SaverDef)))

    twins = Twins(tf, 0)
    saver = twins.their_saver(sharded=True, max_to_keep=7, keep_checkpoint_every_n_hours=0.5, write_version=1)
    with twins.graph.as_default():
        saver.export_meta_graph(str(tmp_path / "m.meta"))
    assert train.read_saver_def(tmp_path / "m.meta") == fields(saver.saver_def)
    assert train.Saver(twins.ours, saver_def=saver.saver_def).saver_def == fields(saver.saver_def)

    model = tf.Module()
    model.w = tf.Variable(1.0)
    tf.saved_model.save(model, str(tmp_path / "model"))
    message = saved_model_pb2.SavedModel.FromString((tmp_path / "model/saved_model.pb").read_bytes())
    assert train.read_saver_def(tmp_path / "model") == fields(message.meta_graphs[0].saver_def)

    whole = (tmp_path / "m.meta").read_bytes()
    for contents, kind in [(whole[: len(whole) // 2], tk.CorruptError), (b"", tk.NotFoundError)]:
        (tmp_path / "m.meta").write_bytes(contents)
        with pytest.raises(kind, match=r"m\.meta"):
            train.read_saver_def(tmp_path / "m.meta")


@pytest.mark.parametrize("builder", [None, train.BaseSaverBuilder()])
def test_an_object_checkpoint_is_restored_by_variable_name_unless_that_is_ambiguous(tf, tmp_path, builder):
    variables = {"x": tf.Variable([1.0, 2], name="dense/kernel"), "y": tf.Variable(1.0), "z": tf.Variable(2.0)}
    path = tf.train.Checkpoint(**variables).write(str(tmp_path / "m"))
    kernel, z = np.zeros(2, np.float32), np.zeros((), np.float32)
    train.Saver({"dense/kernel": kernel, "z/.ATTRIBUTES/VARIABLE_VALUE": z}, builder=builder).restore(path)
    assert (kernel.tolist(), z) == ([1, 2], 2)
    with pytest.raises(tk.MismatchError, match="several"):
        train.Saver({"Variable": z}, builder=builder).restore(path)


def test_state_files_with_awkward_paths_and_times_pass_both_ways(tf, tmp_path):
    paths, times = [str(tmp_path / name) for name in ("a b", "\"'\\\t\n", "é模型-1")], [1e-3, 1798217641.2950594, 1e22]
    for writer, reader in [(train, tf.compat.v1.train), (tf.compat.v1.train, train)]:
        writer.update_checkpoint_state(str(tmp_path), paths[-1], paths, None, times, 5.5)
        state = reader.get_checkpoint_state(str(tmp_path))
        assert (list(state.all_model_checkpoint_paths), list(state.all_model_checkpoint_timestamps)) == (paths, times)
        assert (state.model_checkpoint_path, state.last_preserved_timestamp) == (paths[-1], 5.5)


def test_device_names_are_ordered_as_tensorflow_orders_them(tf, tmp_path):
    from tensorflow.python.framework.device import canonical_name

    devices = [
        "/task:1/job:ps",
        "/job:ps/task:1/cpu:0",
        "/job:ps/replica:0/task:10",
        "GPU:1",
        "/device:XLA_CPU:0",
        "/job:a/device:gpu:*",
    ]
    variables = [train.Variable(np.uint8(at), f"v{at}", device=device) for at, device in enumerate(devices)]
    train.Saver(variables, sharded=True).save(tmp_path / "m")
    shards = [path.read_bytes()[0] for path in sorted(tmp_path.glob("m.data-*"))]
    assert [devices[at] for at in shards] == sorted(devices, key=canonical_name)


def test_a_warm_start_with_a_vocabulary_gives_tensorflows_values(tf, tmp_path):
    rng, v1 = np.random.default_rng(0), tf.compat.v1
    for name in ("old", "new"):
        (tmp_path / name).write_text("".join(f"token {at}\n" for at in rng.permutation(40)[:30]))
    path = tk.save(tmp_path / "m", {"was": random_array(rng, "float32", (32, 4)), "b": np.float32([1, 2])})
    arguments, renames = (str(tmp_path / "new"), 25, 3, str(tmp_path / "old"), 28), {"e": "was"}
    with tf.Graph().as_default(), v1.Session() as session:
        theirs = {"e": v1.get_variable("e", (28, 4)), "b": v1.get_variable("b", (2,))}
        v1.train.warm_start(path, ".*", {"e": v1.train.VocabInfo(*arguments)}, renames)
        session.run(v1.global_variables_initializer())
        expected = session.run(theirs)
    ours = {name: np.full_like(value, 9) for name, value in expected.items()}
    train.warm_start(path, ".*", {"e": train.VocabInfo(*arguments)}, renames, var_list=ours)
    assert {name: value.tolist() for name, value in ours.items()} == {
        name: value.tolist() for name, value in expected.items()
    }

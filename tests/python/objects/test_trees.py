"""Tree, save_tree and load_tree, and JAX's arrays wherever they are."""

import collections
import dataclasses
import json
import types

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, CheckpointManager, Module, Tree

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def assert_same_tree(jax, found, expected):
    def bits(leaf):
        is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return (
            type(leaf),
            getattr(leaf, "dtype", None),
            np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes(),
        )

    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert list(map(bits, jax.tree.leaves(found))) == list(map(bits, jax.tree.leaves(expected)))


@pytest.fixture(scope="module")
def sharding(jax):
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    return lambda *axes: jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))


def test_a_restore_makes_new_values_and_leaves_the_template_alone(tmp_path):
    template = {"w": np.zeros(2), "epoch": 0, "history": [], "best": None}
    tree = Tree(template)
    saved = {"w": np.ones(2), "epoch": 3, "history": [0.5, 0.25], "best": np.ones(1), 7: "added later"}
    Checkpoint(state=tree).read(Checkpoint(state=Tree(saved)).write(tmp_path / "c")).assert_consumed()
    assert repr(tree.value) == repr(saved)
    assert repr(template) == repr({"w": np.zeros(2), "epoch": 0, "history": [], "best": None})


def test_what_only_the_template_has_stays_and_is_reported(tmp_path):
    path = Checkpoint(state=Tree({"a": np.ones(1)})).write(tmp_path / "c")
    tree = Tree({"a": np.zeros(1), "b": np.zeros(1), "n": 5})
    missing = Checkpoint(state=tree).read(path).report().missing
    assert [key.partition("/.")[0] for key in missing] == ["state/b", "state/n"]
    assert repr(tree.value) == repr({"a": np.ones(1), "b": np.zeros(1), "n": 5})


@pytest.mark.parametrize("wrong", [np.zeros(3), np.zeros(2, np.float32), {"inner": np.zeros(2)}])
def test_a_template_of_another_shape_dtype_or_structure_is_refused(tmp_path, wrong):
    path = tk.save_tree(tmp_path / "t", {"w": np.ones(2)})
    for like in ({"w": wrong}, {"v": np.zeros(2)}):
        with pytest.raises(tk.MismatchError):
            tk.load_tree(path, like)


def test_load_tree_casts_and_excludes_on_request(tmp_path):
    path = tk.save_tree(tmp_path / "t", {"body": np.ones(2), "head": np.ones(2)})
    tree = tk.load_tree(path, {"body": np.zeros(2, "f2"), "head": np.zeros(5)}, cast=True, exclude="head")
    assert repr(tree) == repr({"body": np.ones(2, "f2"), "head": np.zeros(5)})


def test_a_lone_value_is_a_tree_and_another_checkpoint_is_not(tmp_path):
    for value in (3, None, np.arange(2), []):
        assert repr(tk.load_tree(tk.save_tree(tmp_path / "t", value))) == repr(value)
    for path in (tk.save(tmp_path / "m", {"w": 1}), Checkpoint(w=np.ones(1)).write(tmp_path / "c")):
        with pytest.raises(tk.InvalidArgumentError, match="not written by save_tree"):
            tk.load_tree(path)


def test_a_class_that_cannot_be_imported_comes_from_the_template_or_gives_a_warning(tmp_path):
    @dataclasses.dataclass
    class Local:
        w: object

    path = tk.save_tree(tmp_path / "t", {"it": Local(1)})
    assert tk.load_tree(path, {"it": Local(0)}) == {"it": Local(1)}
    with pytest.warns(tk.CheckpointWarning, match="Local at 'it' comes back as a dict"):
        assert tk.load_tree(path) == {"it": {"w": 1}}


@pytest.mark.parametrize("form", ["dataclass", "subclass", "mapping", "variable", "pytree", "defaultdict"])
def test_a_file_cannot_have_a_class_of_its_choice_called(tmp_path, form):
    tensors = tk.load(tk.save_tree(tmp_path / "t", {}))
    state = {"instance": [form, "subprocess:Popen", {"dict": [["value", ["touch", str(tmp_path / "ran")]]]}, "Popen"]}
    tensors["/.ATTRIBUTES/STATE_DICT_JSON"] = json.dumps({"state": state, "tensors": []})
    with pytest.warns(tk.CheckpointWarning, match="comes back as a dict"):
        assert type(tk.load_tree(tk.save(tmp_path / "t", tensors))) is dict
    assert not (tmp_path / "ran").exists()


def test_optax_states_nnx_states_and_keys_come_back_with_and_without_a_template(jax, nnx, tmp_path):
    import optax
    from flax import core

    def make(seed):
        model = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(seed)), nnx.Dropout(0.5, rngs=nnx.Rngs(seed)))
        params = core.freeze({"dense": {"w": jax.numpy.full(2, seed, "bfloat16")}})
        optimizer = optax.inject_hyperparams(optax.adamw)(learning_rate=0.1 + seed).init(params)
        keys = jax.random.split(jax.random.key(seed, impl="rbg"), 3)
        return {"model": nnx.state(model), "params": params, "optimizer": optimizer, "keys": keys, "layers": {2: seed}}

    path = tk.save_tree(tmp_path / "t", make(1))
    template = make(0)
    for like in (None, template, jax.eval_shape(lambda: make(0)) | {"layers": None}):
        assert_same_tree(jax, tk.load_tree(path, like), make(1))
    assert_same_tree(jax, template, make(0))


def test_a_train_state_takes_its_functions_from_the_template(jax, tmp_path):
    import optax
    from flax.training.train_state import TrainState

    fresh = TrainState.create(apply_fn=len, params={"w": jax.numpy.ones(2)}, tx=optax.adam(0.1))
    trained = jax.jit(lambda state: state.apply_gradients(grads=state.params))(fresh)
    restored = tk.load_tree(tk.save_tree(tmp_path / "t", trained), fresh)
    assert_same_tree(jax, restored, trained)
    assert (restored.step.weak_type, restored.step.committed) == (True, False)


def test_sharded_arrays_are_written_shard_by_shard_and_come_back_on_any_sharding(jax, tf, command, sharding, tmp_path):
    whole = np.arange(32, dtype=np.float32).reshape(8, 4)
    keys = jax.random.split(jax.random.key(0), 4)
    layouts = [sharding("x", "y"), sharding(None, "x"), sharding(("x", "y")), sharding()]
    for saved_as, loaded_as, slices in zip(layouts, [*layouts[1:], layouts[0]], (4, 2, 4, 0), strict=True):
        path = tk.save_tree(
            tmp_path / "t", {"w": jax.device_put(whole, saved_as), "k": jax.device_put(keys, sharding("x"))}
        )
        key = "w/.ATTRIBUTES/VARIABLE_VALUE"
        assert json.loads(command("ls", "--json", path).stdout)["tensors"][key]["slices"] == slices
        assert (tf.train.load_variable(path, key) == whole).all()
        like = {
            "w": jax.ShapeDtypeStruct((8, 4), "f4", sharding=loaded_as),
            "k": jax.device_put(keys[::-1], sharding("y")),
        }
        tree = tk.load_tree(path, like)
        assert (tree["w"].sharding, tree["k"].sharding.is_equivalent_to(sharding("y"), 1)) == (loaded_as, True)
        assert_same_tree(jax, tree, {"w": jax.numpy.asarray(whole), "k": keys})


def test_float64_is_not_narrowed_behind_the_users_back(jax, tmp_path):
    with jax.enable_x64():
        path = tk.save_tree(tmp_path / "t", jax.numpy.ones(1, "float64"))
    with pytest.raises(tk.MismatchError, match="jax_enable_x64"):
        tk.load_tree(path)


def test_a_jax_array_is_replaced_in_whatever_holds_it_and_never_written_to(jax, nnx, tmp_path):
    from flax import core, struct

    @struct.dataclass
    class Frozen:
        w: object

    def nest(next_array):
        module = Module()
        module.w, module.layers = next_array(), [next_array(), (next_array(),)]
        shared = {"named": collections.namedtuple("Named", "w")(next_array()), "frozen": Frozen({"w": next_array()})}
        others = [core.freeze({"a": {"w": next_array()}}), nnx.State({1: {"w": next_array()}}), nnx.Param(next_array())]
        others.append(nnx.List([next_array()]))
        return Checkpoint(direct=next_array(), module=module, shared=shared, others=others)

    def arrays(checkpoint):
        parts = [checkpoint.direct, checkpoint.module.w, checkpoint.module.layers, checkpoint.shared, checkpoint.others]
        return [int(leaf[0]) for leaf in jax.tree.leaves(parts)]

    numbers = iter(range(1, 99))
    source, zeros = nest(lambda: jax.numpy.full(2, next(numbers))), jax.numpy.zeros(2, "int32")
    target = nest(lambda: zeros)
    target.read(source.write(tmp_path / "c")).assert_consumed()
    assert arrays(target) == arrays(source)
    assert not zeros.any()
    target.write(tmp_path / "again")


def test_one_stored_array_fills_each_place_that_shared_it(jax, tmp_path):
    ones = jax.numpy.ones(2)
    target = {"w": jax.numpy.zeros(2), "average": jax.numpy.zeros(2)}
    Checkpoint(p=target).read(Checkpoint(p={"w": ones, "average": ones}).write(tmp_path / "c")).assert_consumed()
    assert target["w"].all() and target["average"].all()  # noqa: PT018


def test_a_jax_array_that_is_added_after_the_restore_is_replaced_then(jax, tmp_path):
    ones, zeros = jax.numpy.ones(2), jax.numpy.zeros(2)
    target = Checkpoint(items=[], named={})
    status = target.read(Checkpoint(w=ones, items=[ones + 1], named={"w": (ones + 2,)}).write(tmp_path / "c"))
    target.w, target.named["w"] = zeros, (zeros,)
    target.items.append(zeros)
    status.assert_consumed()
    assert [float(one[0]) for one in (target.w, target.items[0], target.named["w"][0], zeros)] == [1, 2, 3, 0]


def test_load_into_the_saver_and_warm_starts_replace_jax_arrays_in_their_dict(jax, sharding, tmp_path):
    whole = np.arange(8, dtype=np.float32).reshape(4, 2)
    zeros = jax.device_put(np.zeros_like(whole), sharding(None, "y"))
    saved = {"a": jax.device_put(whole, sharding("x")), "b": jax.numpy.asarray(whole)}
    for path in (tk.save(tmp_path / "m", saved), tk.train.Saver(saved).save(tmp_path / "s")):
        for fill in (
            tk.load_into,
            lambda path, target: tk.train.Saver(target).restore(path),
            lambda path, target: tk.train.warm_start(path, var_list=target),
            tk.train.init_from_checkpoint,
        ):
            target = {"a": zeros, "b": zeros}
            fill(path, target)
            assert all((one == whole).all() and one.sharding == zeros.sharding for one in target.values())
    assert not zeros.any()


def test_an_immutable_array_that_has_no_place_is_refused(jax, tmp_path):
    zeros = jax.numpy.zeros(2)
    named = tk.save(tmp_path / "m", {"w": zeros + 1})
    for fill in (
        lambda: tk.load_into(named, types.MappingProxyType({"w": zeros})),
        lambda: tk.open(named).read("w", out=zeros),
        lambda: Checkpoint((zeros,)).read(Checkpoint((zeros + 1,)).write(tmp_path / "c")),
        lambda: Checkpoint(zeros).read(Checkpoint(zeros + 1).write(tmp_path / "c")),
    ):
        with pytest.raises(tk.InvalidArgumentError, match="immutable|cannot be changed"):  # noqa: RUF043
            fill()
    assert not zeros.any()


def test_a_donated_array_and_a_bare_key_are_refused_by_name(jax, tmp_path):
    gone = jax.numpy.ones(2)
    gone.delete()
    with pytest.raises(tk.UnsupportedError, match=r"'p/w'.*donated"):
        Checkpoint(p={"w": gone}).write(tmp_path / "c")
    with pytest.raises(tk.UnsupportedError, match=r"'k'.*save_tree"):
        tk.save(tmp_path / "m", {"k": jax.random.key(0)})


def test_nnx_objects_are_restored_in_place_and_one_that_gets_nothing_stops_a_resume(jax, nnx, tmp_path):
    def make(seed):
        return nnx.Sequential(nnx.Conv(1, 2, (3,), rngs=nnx.Rngs(seed)), nnx.Dropout(0.5, rngs=nnx.Rngs(seed)))

    CheckpointManager(Checkpoint(nets={"main": make(1)}, w=np.ones(1)), tmp_path, 1).save()
    model = make(0)
    kernel = model.layers[0].kernel
    CheckpointManager(Checkpoint(nets={"main": model}, w=np.ones(1)), tmp_path, 1).restore_or_initialize(strict=True)
    assert_same_tree(jax, nnx.state(model), nnx.state(make(1)))
    assert model.layers[0].kernel is kernel
    other = Checkpoint(nets={"main": nnx.Linear(1, 1, rngs=nnx.Rngs(0))}, w=np.ones(1))
    with pytest.raises(tk.MismatchError, match="none of the weights"):
        CheckpointManager(other, tmp_path, 1).restore_or_initialize()


def test_tensorflows_tensors_are_replaced_and_its_variables_assigned(tf, tmp_path):
    zeros, variable = tf.zeros(2), tf.Variable([0.0, 0.0])
    target = {"t": zeros, "v": variable}
    tk.load_into(tk.save(tmp_path / "m", {"t": tf.ones(2), "v": tf.Variable([2.0, 2.0])}), target)
    assert [one.numpy().tolist() for one in (zeros, target["t"], variable)] == [[0, 0], [1, 1], [2, 2]]

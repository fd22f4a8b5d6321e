"""What `--strip-optimizer`, `--cast` and `--promote-averages` take each tensor to be."""

import importlib
import warnings

import numpy as np
import pytest

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")

W, ONE = np.ones((4, 6), np.float32), np.float32(1)


@pytest.fixture
def exported(tmp_path):
    def export(source, **options):
        path = tk.save(tmp_path / "source", source) if isinstance(source, dict) else source
        return tk.load(tk.convert(path, tmp_path / "out.safetensors", force=True, **options).path)

    return export


@pytest.mark.parametrize(
    ("kept", "state"),
    [
        (["w"], {"w_slot_v": W, "w_slot_vr": W[:, 0], "w_slot_vc": W[0]}),
        (["w:0"], {"w/Adam:0": W, "w/Adam_1:0": W, "beta1_power:0": ONE}),
        (["w"], {"SGD/lr": ONE, "training/SGD/Variable": W, "training_1/Adam/m_0": W, "total": ONE, "count": ONE}),
        (["w"], {"lstm/opaque_kernel/Adam": W[0], "lstm/opaque_kernel/Adam_1": W[0], "beta1_power": ONE}),
        (["w"], {"lstm/opaque_kernel/Momentum": W[0]}),
        (["w"], {"gru/opaque_kernel/g": W[0], "gru/opaque_kernel/g_1": W[0], "beta1_power": ONE}),
        (["w"], {"Adam/epsilon": ONE, "Nadam/m_schedule": ONE, "auc/true_positives": W[0], "false_negatives_1": W[0]}),
        (["w"], {"w/g_opt": W, "w/g_opt_1": W, "beta1_power": ONE, "beta2_power": ONE}),
        (["kernel", "kernel/mask", "norm/count"], {"kernel/Adam": W, "kernel/Adam_1": W, "beta1_power": ONE}),
        (["a/kernel"], {"Adam/m/a/kernel": W, "adam/a_kernel_velocity": W, "adam/iteration": ONE}),
        (["0.weight"], {"opt/state/0/exp_avg": W, "opt/state/0/step": ONE}),
    ],
)
def test_slots_are_known_in_every_convention(exported, kept, state):
    assert sorted(exported(dict.fromkeys(kept, W) | state, strip_optimizer=True)) == kept


@pytest.mark.parametrize(
    "doubtful",
    [["w/g", "w/g_1"], ["b/mom", "w/mom"], ["gone/Adam"], ["gone_slot_v"], ["opt_state/0/mu/w"], ["learning_rate"]],
    ids=lambda names: names[0],
)
def test_what_only_looks_like_optimizer_state_is_kept_and_named(exported, doubtful):
    with pytest.warns(tk.CheckpointWarning, match="are kept: " + ", ".join(f"'{name}'" for name in doubtful) + ";"):
        found = exported(dict.fromkeys(["w", "b", "w/Adam", *doubtful], W), strip_optimizer=True)
    assert sorted(found) == sorted(["w", "b", *doubtful])


def test_an_adam_of_any_name_is_stripped_as_tensorflow_writes_it(tf, exported, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        kernel, mask = v1.get_variable("kernel", [3]), v1.get_variable("kernel/mask", [3], trainable=False)
        for name in ("g_opt", "other"):
            v1.train.AdamOptimizer(name=name).minimize(kernel * mask, v1.train.get_or_create_global_step())
        session.run(v1.global_variables_initializer())
        path = v1.train.Saver().save(session, str(tmp_path / "m"), write_meta_graph=False)
    assert sorted(exported(path, strip_optimizer=True)) == ["global_step", "kernel", "kernel/mask"]


def test_training_objects_go_whatever_they_are_called(tf, exported, tmp_path):
    keras = importlib.import_module("tf_keras")
    scale = keras.layers.Normalization(name="scale")
    scale.build((None, 2))
    optimizer = keras.optimizers.legacy.Adam()
    optimizer.apply_gradients([(tf.ones(2), w := tf.Variable([1.0, 2.0]))])
    state = {"a": optimizer, "b": keras.metrics.Mean(), "c": keras.metrics.AUC(), "d": tf.random.Generator.from_seed(1)}
    state["e"] = iter(tf.data.Dataset.range(3))
    sums = {"total": tf.Variable([1.0, 2.0]), "count": tf.Variable(2.0)}
    path = tf.train.Checkpoint(w=w, scale=scale, sums=sums, step=tf.Variable(3.0), **state).save(str(tmp_path / "m"))
    kept = ["save_counter", "scale/count", "scale/mean", "scale/variance", "step", "sums/count", "sums/total", "w"]
    assert sorted(exported(path, strip_optimizer=True)) == kept
    roles = {one.readable_name: one.role for one in tk.list_tensors(path, roles=True).tensors.values()}
    assert [roles[name] for name in ("w", "step", "b/total")] == ["weights", "other", "optimizer"]


def test_a_metric_goes_with_all_its_counters_and_a_layer_called_optimizer_stays(tf, exported, tmp_path):
    keras = importlib.import_module("tf_keras")
    metrics = {"f1": keras.metrics.F1Score(), "r2": keras.metrics.R2Score()}
    for metric in metrics.values():
        metric.update_state(tf.eye(2), tf.eye(2))
    layer = keras.layers.Dense(2, use_bias=False, name="learned")
    layer(tf.eye(2))
    path = tf.train.Checkpoint(optimizer=layer, **metrics).write(str(tmp_path / "m"))
    assert len(tk.open(path)) > 8
    with pytest.warns(tk.CheckpointWarning, match="are kept: 'learned/kernel';"):
        assert list(exported(path, strip_optimizer=True)) == ["learned/kernel"]


def test_a_floating_counter_is_not_cast_however_it_is_spelled(exported):
    counters = ["epoch_number", "step_num", "optimizer_iterations", "batch", "stepCount", "total_tokens"]
    found = exported(dict.fromkeys([*counters, "step_size", "scale"], np.float32(5001)), cast="float16")
    assert {name for name, value in found.items() if value == 5001 and value.dtype == np.float32} == set(counters)


def test_weights_that_only_an_optimizer_leads_to_are_not_stripped(tf, exported, tmp_path):
    keras = importlib.import_module("keras")
    body, head = (keras.layers.Dense(2, use_bias=False, name=name) for name in ("body", "head"))
    head(body(np.ones((1, 2))))
    optimizer = keras.optimizers.Adam()
    optimizer.build(body.weights + head.weights)
    path = tf.train.Checkpoint(body=body, optimizer=optimizer).write(str(tmp_path / "m"))
    assert sorted(exported(path, strip_optimizer=True)) == ["body/kernel", "head/kernel"]
    stripped = tk.open(tk.convert(path, tmp_path / "small", strip_optimizer=True).path)
    assert len(stripped) == 3
    np.testing.assert_array_equal(stripped["head/kernel"], head.kernel.numpy())


def test_a_filter_does_not_make_the_optimizer_seem_absent(exported):
    assert list(exported({"w": W, "w/Adam": W}, strip_optimizer=True, include="w")) == ["w"]
    with pytest.warns(tk.CheckpointWarning, match="no optimizer was found"):
        exported({"w": W}, strip_optimizer=True)


@pytest.mark.parametrize("ending", ["", ":0"])
def test_an_average_is_promoted_without_its_weight(exported, ending):
    average = "/ExponentialMovingAverage" + ending
    source = {"v" + ending: W, "v" + average: W * 2, "w" + average: W * 3, "bn/moments/mean" + average: W * 4}
    found = {name: value[0, 0] for name, value in exported(source, promote_averages=True).items()}
    assert found == {"v" + ending: 2, "w" + ending: 3, "bn/moments/mean" + average: 4}
    with pytest.warns(tk.CheckpointWarning, match="moving average for 2 weights"):
        exported(source)


def test_a_cast_never_touches_a_counter(exported):
    counters = dict.fromkeys(["global_step", "state/0/step", "tokens_seen", "bn/num_updates"], np.float32(70001))
    found = exported({"w": W, "temperature": ONE} | counters, cast="float16")
    assert (found["w"].dtype, found["temperature"].dtype) == (np.float16, np.float16)
    assert [found[name] for name in counters] == [70001] * 4
    found = exported({"table": np.arange(3), "version": np.int64(300)}, cast="int8")
    assert (found["table"].dtype, found["version"]) == (np.int8, 300)


@pytest.mark.parametrize(("dtype", "cause"), [("int8", "floats to integers"), ("float32", "float32 already")])
def test_a_cast_that_changes_nothing_warns(exported, dtype, cause):
    with pytest.warns(tk.CheckpointWarning, match=f"nothing was cast.*{cause}"):
        assert exported({"w": W, "global_step": 300}, cast=dtype)["global_step"] == 300


def test_an_ordinary_export_says_nothing(exported, fixtures):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert exported(fixtures / "tf2.19-v2-keras3", strip_optimizer=True, cast="bfloat16")


def test_the_metadata_of_a_save_is_bookkeeping(exported, fixtures, tmp_path):
    tensors = tk.load(fixtures / "tf2.19-v2-keras3")
    a, b = (tk.save(tmp_path / name, tensors | {"_TENSORKEEP_METADATA": f'"{name}"'}) for name in "ab")
    assert tk.diff(a, b).same
    assert tk.diff(a, fixtures / "tf2.19-v2-keras3").same
    assert "_TENSORKEEP_METADATA" not in exported(a)

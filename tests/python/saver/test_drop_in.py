"""The reading functions return what TensorFlow's do, and can stand in for it."""

import subprocess
import sys

import numpy as np
import pytest

import tensorkeep as tk
from samples import bits

DTYPE_ATTRIBUTES = "name as_numpy_dtype as_datatype_enum size is_bool is_complex is_floating is_integer is_quantized"


@pytest.mark.parametrize(
    "case",
    [
        "tf2.19-v2-dtypes/model.ckpt",
        "tf2.19-v2-narrow-dtypes/model.ckpt",
        "tf2.19-v2-shapes/model.ckpt",
        "tf2.19-v2-strings/model.ckpt",
        "tf1.10-v2-partitioned/model.ckpt",
        "tf1.1-v1-training",
        "tf2.19-v2-manager",
    ],
)
def test_results_are_tensorflows(tf, fixtures, case):
    path = str(fixtures / case)
    assert tk.train.list_variables(path) == tf.train.list_variables(path)
    ours, theirs = tk.train.NewCheckpointReader(path), tf.train.load_checkpoint(path)
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    # For a sliced tensor TensorFlow prints the binary keys of the slices instead, which name nothing.
    lines = ours.debug_string().splitlines()
    assert set(lines) >= {line for line in theirs.debug_string().splitlines() if line[0] != 0}
    assert len(lines) == len(theirs.get_variable_to_shape_map())
    for name, their_dtype in theirs.get_variable_to_dtype_map().items():
        dtype = ours.get_variable_to_dtype_map()[name]
        for attribute in DTYPE_ATTRIBUTES.split():
            assert getattr(dtype, attribute) == getattr(their_dtype, attribute), (name, attribute)
        assert (dtype, repr(dtype), str(dtype)) == (their_dtype, repr(their_dtype), str(their_dtype))
        expected = theirs.get_tensor(name)
        for value in [ours.get_tensor(name), ours.get_tensor(name.encode()), tk.train.load_variable(path, name + ":0")]:
            assert (type(value), np.asarray(value).dtype) == (type(expected), np.asarray(expected).dtype), name
            assert bits(value) == bits(expected)
            assert not isinstance(value, np.ndarray) or value.flags.writeable
        assert ours.has_tensor(name)
    assert not ours.has_tensor("absent")


def test_errors_are_those_that_scripts_catch(tmp_path):
    with pytest.raises(ValueError, match="no checkpoint"):
        tk.train.load_checkpoint(tmp_path)
    with pytest.raises(tk.NotFoundError, match="did you mean 'kernel'"):
        tk.train.load_variable(tk.save(tmp_path / "m", {"kernel": 1}), "kernal")


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


def test_a_loop_reads_the_index_once_and_sees_a_new_save(tmp_path):
    path = tk.save(tmp_path / "m", {f"w{n}": n for n in range(5000)})
    names = [name for name, _ in tk.train.list_variables(path)][:100]
    before = bytes_read()
    assert [tk.train.load_variable(path, name) for name in names] == [int(name[1:]) for name in names]
    assert bytes_read() - before < (tmp_path / "m.index").stat().st_size
    tk.save(path, {"w0": 7})
    assert tk.train.load_variable(path, "w0") == 7


OLD_SCRIPT = """
import tensorflow as tf
import tensorflow.compat.v1 as tf1
from tensorflow.python import pywrap_tensorflow
from tensorflow.python.training.py_checkpoint_reader import NewCheckpointReader

path = tf.train.latest_checkpoint(sys.argv[1])
for open_reader in [tf1.train.NewCheckpointReader, pywrap_tensorflow.NewCheckpointReader, NewCheckpointReader]:
    assert sorted(open_reader(path).get_variable_to_shape_map().items()) == tf.train.list_variables(path)
assert tf.train.get_checkpoint_state(sys.argv[1]).model_checkpoint_path == path
assert tf.train.load_checkpoint(path).get_variable_to_dtype_map()["global_step"] == tf.int64 != tf1.float32
assert tf.errors.NotFoundError is tk.NotFoundError
assert not hasattr(tf, "Tensor")
for code in ["tf.Session", "tf.train.Saver", "import tensorflow.keras", "from tensorflow import keras"]:
    try:
        exec(code)
    except (AttributeError, ImportError) as error:
        print("needs the real TensorFlow" in str(error))
"""


@pytest.mark.parametrize(
    "call",
    [
        "sys.modules['tensorflow'] = None; assert tk.stand_in_for_tensorflow()",
        "tk.train; sys.path[:] = []; assert tk.stand_in_for_tensorflow() and tk.stand_in_for_tensorflow()",
        "assert not tk.stand_in_for_tensorflow(); assert tk.stand_in_for_tensorflow(force=True)",
    ],
)
def test_an_old_script_runs_on_the_stand_in(fixtures, call):
    script = f"import sys, tensorkeep as tk; {call}\n{OLD_SCRIPT}"
    result = subprocess.run(
        [sys.executable, "-c", script, fixtures / "tf1.10-v2-training"], capture_output=True, text=True
    )
    assert (result.stderr, result.stdout) == ("", "True\n" * 4)


def test_the_real_tensorflow_is_never_displaced_once_imported(tf):
    assert not tk.stand_in_for_tensorflow()
    with pytest.raises(tk.InvalidArgumentError, match="already imported"):
        tk.stand_in_for_tensorflow(force=True)
    assert sys.modules["tensorflow"] is tf

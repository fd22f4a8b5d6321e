"""The constants of graphs, SavedModels and TensorFlow Lite models, judged by TensorFlow."""

import importlib

import flatbuffers
import ml_dtypes
import numpy as np
import pytest
from format_checks import assert_holds, numbers

import tensorkeep as tk
from samples import assert_same_arrays

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "bfloat16"]
DTYPES += ["float32", "float64", "complex64", "complex128"]


def test_constants_in_every_encoding(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        for name in DTYPES:
            dtype = tf.as_dtype(name)
            values = (numbers(3, 4) - (0 if dtype.is_unsigned else 50)).astype(dtype.as_numpy_dtype)
            tf.constant(values, name=f"{name}/whole")
            tf.constant(values[0, 0], name=f"{name}/scalar")
            tf.constant(values[0, 1], shape=(2, 5), name=f"{name}/repeated")
        tf.constant([["a", ""], ["bc", "ü"]], name="strings")
        tf.constant(np.zeros((0, 2)), name="none")
    definition = graph.as_graph_def()
    for name, listed in {"listed": [1, 2, 3, 4, 5, 6], "short": [1, 2], "zeros": []}.items():
        tensor = definition.node.add(name=name, op="Const").attr["value"].tensor
        tensor.CopyFrom(tf.make_tensor_proto(0.0, shape=(2, 3)))
        tensor.float_val[:] = listed
    (tmp_path / "frozen").write_bytes(definition.SerializeToString())
    expected = {node.name: tf.make_ndarray(node.attr["value"].tensor) for node in definition.node}
    assert_holds(tmp_path / "frozen", expected)


def test_a_graph_that_is_not_frozen_says_so(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.compat.v1.get_variable("kernel", (2, 3))
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.warns(tk.CheckpointWarning, match="not frozen.*'kernel'"):
        tk.open(tmp_path / "graph.pb")


def test_a_frozen_saved_model_of_tensorflow_1(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (1, 3))
        y = x @ tf.constant(numbers(3, 2), name="kernel")
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    for path in (tmp_path / "model", tmp_path / "model/saved_model.pb"):
        assert_holds(path, {"kernel": numbers(3, 2)})


def test_a_saved_model_of_tensorflow_2_whose_weights_are_constants(tf, tmp_path):
    module, captured = tf.Module(), tf.constant(numbers(3, 2))
    module.call = tf.function(lambda x: x @ captured + numbers(2), input_signature=[tf.TensorSpec((1, 3))])
    tf.saved_model.save(module, str(tmp_path))
    found = [array.tolist() for array in tk.load(tmp_path / "saved_model.pb").values()]
    assert numbers(3, 2).tolist() in found
    assert numbers(2).tolist() in found
    with pytest.warns(tk.CheckpointWarning, match=r"saved_model\.pb"):
        assert list(tk.open(tmp_path)) == ["_CHECKPOINTABLE_OBJECT_GRAPH"]


def test_a_saved_model_that_lost_its_variables_does_not_pass_for_a_frozen_one(fixtures, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes((fixtures / "tf2.19-v2-saved-model/saved_model.pb").read_bytes())
    for path in (tmp_path, tmp_path / "saved_model.pb"):
        with pytest.raises(tk.NotFoundError, match=r"variables\.index is missing"):
            tk.open(path)


@pytest.mark.filterwarnings("ignore::UserWarning:.*tensorflow.*")
@pytest.mark.parametrize("kind", ["float32", "float16", "int8", "values after the tables"])
def test_a_lite_model_has_the_values_and_scales_that_the_interpreter_has(tf, tmp_path, kind):
    @tf.function(input_signature=[tf.TensorSpec((1, 5, 5, 3))])
    def model(x):
        return tf.nn.conv2d(x, numbers(3, 3, 3, 40), 1, "VALID") + numbers(40)

    converter = tf.lite.TFLiteConverter.from_concrete_functions([model.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if kind in ("float16", "int8") else []
    converter.target_spec.supported_types = [tf.float16] if kind == "float16" else []
    converter.representative_dataset = (lambda: [[numbers(1, 5, 5, 3)]]) if kind == "int8" else None
    converter._experimental_use_buffer_offset = kind == "values after the tables"
    (tmp_path / "model").write_bytes(converter.convert())

    interpreter, expected = tf.lite.Interpreter(str(tmp_path / "model")), {}
    for tensor in interpreter.get_tensor_details():
        name, scales = tensor["name"], tensor["quantization_parameters"]
        try:
            expected[name] = interpreter.get_tensor(tensor["index"])
        except ValueError:
            continue  # Before anything is allocated, only the constants have values.
        if len(scales["scales"]):
            expected[f"{name}/scale"], expected[f"{name}/zero_point"] = (
                scales["scales"],
                scales["zero_points"].astype("i8"),
            )
            expected[f"{name}/quantized_dimension"] = np.array(scales["quantized_dimension"], "i4")
    assert len(expected) == (8 if kind == "int8" else 2)
    assert_holds(tmp_path / "model", expected)


@pytest.mark.filterwarnings("ignore::UserWarning:.*tensorflow.*")
@pytest.mark.parametrize("block", [1, 4])
def test_a_sparse_tensor_of_a_lite_model_comes_with_its_zeros(tf, tmp_path, block):
    weights = numbers(40, 320) * (numbers(40, 320 // block) > 90).repeat(block, axis=1)
    model = tf.function(lambda x: x @ weights.T, input_signature=[tf.TensorSpec((1, 320))])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([model.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    assert (tmp_path / "model").write_bytes(converter.convert()) < weights.nbytes / 2
    assert_holds(tmp_path / "model", dict.fromkeys(tk.open(tmp_path / "model"), weights))
    assert len(tk.open(tmp_path / "model")) == 1


def test_packed_integers_strings_and_namesakes_in_a_lite_model(tf, tmp_path):
    schema = importlib.import_module("tensorflow.lite.python.schema_py_generated")
    model, subgraph = schema.ModelT(), schema.SubGraphT()
    model.buffers, model.subgraphs, subgraph.tensors = [schema.BufferT()], [subgraph], []
    for name, kind, shape, data in [
        ("w", schema.TensorType.INT4, [5], bytes([0xF1, 0x87, 0x03])),
        ("w", schema.TensorType.STRING, [2], np.array([2, 16, 17, 19], "i4").tobytes() + b"abc"),
        ("sparse", schema.TensorType.INT8, [4], b"\1"),
    ]:
        tensor, buffer = schema.TensorT(), schema.BufferT()
        tensor.name, tensor.type, tensor.shape, tensor.buffer = name, kind, shape, len(model.buffers)
        tensor.sparsity = schema.SparsityParametersT() if name == "sparse" else None
        buffer.data = list(data)
        subgraph.tensors.append(tensor)
        model.buffers.append(buffer)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "model").write_bytes(builder.Output())

    expected = {"w": np.array([1, -1, 7, -8, 3], ml_dtypes.int4), "w#2": np.array([b"a", b"bc"], object)}
    assert_same_arrays(tk.load(tmp_path / "model", list(expected)), expected)
    assert tk.open(tmp_path / "model").read("w", np.s_[1:4]).tolist() == [-1, 7, -8]
    with pytest.raises(tk.CorruptError, match="sparse encoding"):
        tk.load(tmp_path / "model")

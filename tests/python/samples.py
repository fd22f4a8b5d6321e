"""Seeded arrays of every dtype, and their way into and out of TensorFlow."""

import ml_dtypes
import numpy as np

PLAIN = [
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bool",
]
NARROW = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "float4_e2m1fn": 4}
FLOAT8 = [f"float8_{kind}" for kind in ("e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz")]
QUANTIZED = ["qint8", "quint8", "qint16", "quint16", "qint32"]
DTYPES = [*PLAIN, "bfloat16", *FLOAT8, *NARROW, *QUANTIZED, "string"]
JOINED_BY_TENSORFLOW = [
    *(name for name in PLAIN if name not in ("float16", "uint16", "uint32", "uint64")),
    *("bfloat16", "int4", "uint4", "qint8", "quint8", "qint32"),
]


def sample(dtype, shape, seed=0):
    """Random bits, so NaN payloads too."""
    random = np.random.default_rng(seed)
    if dtype == "string":
        strings = np.empty(shape, object)
        for index in np.ndindex(*shape):
            strings[index] = random.bytes(random.choice([0, 3, 200]))
        return strings
    numpy_dtype = np.dtype([(dtype, dtype[1:])]) if dtype in QUANTIZED else np.dtype(getattr(ml_dtypes, dtype, dtype))
    bits = 1 if dtype == "bool" else NARROW.get(dtype, 8)
    raw = random.integers(0, 2**bits, int(np.prod(shape)) * numpy_dtype.itemsize, dtype=np.uint8)
    return raw.view(numpy_dtype).reshape(shape)


def bits(array):
    """Something that is equal for two arrays only if their shapes and stored values are."""
    array = np.asarray(array, object) if isinstance(array, bytes) else np.asarray(array)
    return array.shape, array.tolist() if array.dtype == object else array.tobytes()


def tf_save(tf, prefix, pieces):
    """SaveV2 of (name, shape_and_slice, dtype, array) in order."""
    names, slices, dtypes, arrays = zip(*pieces, strict=True)
    tensors = [tf.constant(array, tf.as_dtype(dtype)) for dtype, array in zip(dtypes, arrays, strict=True)]
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=tensors)


def tf_restore(tf, prefix, name, dtype, shape_and_slice=""):
    (tensor,) = tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[name], shape_and_slices=[shape_and_slice], dtypes=[tf.as_dtype(dtype)]
    )
    return tensor.numpy()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_arrays(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True, err_msg=name)

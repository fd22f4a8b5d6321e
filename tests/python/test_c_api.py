"""The C library as other languages meet it: its symbols, its header in C, and TensorFlow's files through it."""

import ctypes
import hashlib
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t


@pytest.fixture(scope="module")
def library(root):
    return root / "build" / "dev" / "c_api" / "libtensorkeep_c.so"


def output_of(*call, **options):
    return subprocess.run(call, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_the_library_exports_just_what_the_header_declares(root, library):
    declared = re.findall(r"^\w.*?\b(tk_\w+)\(", (root / "include/tensorkeep/c_api.h").read_text(), re.MULTILINE)
    assert output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split() == sorted(declared)


def test_the_dtypes_of_the_header_have_the_numbers_of_the_library(root, library):
    name_of = ctypes.CDLL(library).tk_dtype_name
    name_of.restype = ctypes.c_char_p
    dtypes = dict(re.findall(r"TK_DTYPE_(\w+) = (\d+)", (root / "include/tensorkeep/c_api.h").read_text()))
    assert "FLOAT32" in dtypes
    assert [name_of(int(number)).decode().upper() for number in dtypes.values()] == list(dtypes)


def test_tensorflow_reads_what_the_example_in_strict_c_writes(tf, root, library, tmp_path):
    flags = [
        "-std=c99",
        "-pedantic",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{root}/include",
        f"-Wl,-rpath,{library.parent}",
    ]
    output_of("cc", *flags, root / "examples/quickstart.c", library, cwd=tmp_path)
    assert output_of("./a.out", cwd=tmp_path) == "dense/kernel: float32\nglobal_step: int64\nlast row: 4 5\n"
    reader = tf.train.load_checkpoint(str(tmp_path / "run/model"))
    assert reader.get_tensor("dense/kernel").tolist() == [[0, 1], [2, 3], [4, 5]]
    assert reader.get_tensor("global_step") == 7


def read_bytes(c, tensor):
    """The bytes that the fixtures give a hash of: a string has its size before it."""
    dtype = c.tk_tensor_dtype(tensor)
    if c.tk_dtype_size(dtype):
        buffer = ctypes.create_string_buffer(c.tk_tensor_size(tensor))
        assert not c.tk_tensor_read(tensor, dtype, buffer, SIZE(len(buffer)))
        return buffer.raw
    sizes = (ctypes.c_uint64 * int(np.prod(c.tk_tensor_shape(tensor)[: c.tk_tensor_rank(tensor)])))()
    assert not c.tk_tensor_read_strings(tensor, SIZE(len(sizes)), sizes, None, SIZE(0))
    buffer = ctypes.create_string_buffer(sum(sizes))
    assert not c.tk_tensor_read_strings(tensor, SIZE(len(sizes)), sizes, buffer, SIZE(len(buffer)))
    stream = io.BytesIO(buffer.raw)
    return b"".join(size.to_bytes(8, "little") + stream.read(size) for size in sizes)


@pytest.mark.parametrize(
    "case", ["tf1.1-v1-dtypes", "tf1.10-v1-strings", "tf1.10-v2-partitioned", "tf2.19-v2-dtypes", "tf2.19-v2-shapes"]
)
def test_it_reads_the_values_that_tensorflow_wrote(library, fixtures, case):
    c, expected = ctypes.CDLL(library), json.loads((fixtures / case / "expected.json").read_text())
    for function in (c.tk_reader_open, c.tk_reader_find, c.tk_tensor_read, c.tk_tensor_read_strings):
        function.restype = POINTER
    c.tk_tensor_shape.restype = ctypes.POINTER(ctypes.c_int64)
    reader, tensor = POINTER(), POINTER()
    assert not c.tk_reader_open(bytes(fixtures / case / expected["open"]), ctypes.byref(reader))
    assert c.tk_reader_count(reader) == len(expected["tensors"])
    for name, facts in expected["tensors"].items():
        assert not c.tk_reader_find(reader, name.encode(), ctypes.byref(tensor))
        assert hashlib.sha256(read_bytes(c, tensor)).hexdigest() == facts["sha256"], name
    c.tk_reader_close(reader)


OUT_OF_MEMORY = """
import ctypes, resource, sys
c = ctypes.CDLL(sys.argv[1])
c.tk_writer_add_strings.restype = ctypes.c_void_p
writer, size = ctypes.c_void_p(), ctypes.c_size_t(1 << 28)
c.tk_writer_create(b"model", ctypes.byref(writer))
text = bytes(size.value)
resource.setrlimit(resource.RLIMIT_AS, (size.value, size.value))
error = c.tk_writer_add_strings(writer, b"text", ctypes.c_size_t(0), None, ctypes.byref(size), text, size)
print(c.tk_error_kind(ctypes.c_void_p(error)))
c.tk_error_free(ctypes.c_void_p(error))
"""


def test_want_of_memory_is_an_error(library):
    assert output_of(sys.executable, "-c", OUT_OF_MEMORY, library) == "7\n"

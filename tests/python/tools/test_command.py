"""The command's frame, and `cat`."""

import io
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest

import tensorkeep as tk
from samples import PLAIN, bits, sample


@pytest.fixture
def model(tmp_path):
    tensors = {
        "cube": np.arange(12).reshape(2, 2, 3),
        "tenth": np.float32(0.1),
        "half": np.array([1.5, np.nan], ml_dtypes.bfloat16),
        "text": [b"a b", b"\x1b[2J\xff"],
        "wave": np.complex64(1 - 2j),
        "long": np.arange(300_000),
    }
    return tk.save(tmp_path / "m", tensors, durable=False)


def on_a_terminal(call, stream, stop_at=None):
    """What the command shows on `stream`, and its status. It gets a SIGINT once it has shown `stop_at`."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(list(map(str, call)), **{stream: theirs}) as process:
        os.close(theirs)
        shown, deadline = b"", time.monotonic() + 120
        try:
            while time.monotonic() < deadline:
                shown += os.read(ours, 4096) if select.select([ours], [], [], 1)[0] else b""
                if stop_at and stop_at in shown:
                    process.send_signal(signal.SIGINT)
                    stop_at = None
            process.kill()
        except OSError:
            pass  # The command has closed the terminal.
        os.close(ours)
    return shown, process.returncode


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["cube"], "0 1 2\n3 4 5\n\n6 7 8\n9 10 11\n"),
        (["cube", "--slice", "1,:,1:"], "7 8\n10 11\n"),
        (["cube", "--slice", "[..., -1]"], "2 5\n8 11\n"),
        (["cube", "--slice", "2 2 3 1,1:-:0,1"], "6\n9\n"),
        (["cube", "--slice", "1:1"], ""),
        (["tenth"], "0.1\n"),
        (["half"], "1.5 nan\n"),
        (["wave"], "1-2j\n"),
        (["text"], '"a b" "\\x1b[2J\\xff"\n'),
        (["long"], " ".join(map(str, range(300_000))) + "\n"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_cat_prints_text(command, model, arguments, text):
    result = command("cat", model, *arguments)
    assert (result.stdout, result.stderr, result.returncode) == (text, "", 0)


def test_cat_writes_npy_that_numpy_reads(command, tmp_path):
    arrays = {dtype: sample(dtype, (3, 4)) for dtype in PLAIN}
    path = tk.save(tmp_path / "m", arrays)
    for dtype, array in arrays.items():
        loaded = np.load(io.BytesIO(command("cat", path, dtype, "--npy", "-", text=False).stdout))
        assert (loaded.dtype, bits(loaded)) == (array.dtype, bits(array))
    call = ["cat", path, "int8", "--slice", "2,1", "--npy", tmp_path / "x.npy"]
    assert [command(*call).returncode, command(*call).returncode, command(*call, "--force").returncode] == [0, 1, 0]
    assert bits(np.load(tmp_path / "x.npy")) == bits(arrays["int8"][2, 1])


@pytest.mark.parametrize("index", ["-1", "1, -2:", "-9:9, 1:0", "0, ... , -1", "..., :-1", "1, 0, 2, ...", "5:,"])
def test_cat_and_python_take_an_index_as_numpy_does(command, model, index):
    with tk.open(model) as reader:
        parsed = eval(f"np.s_[{index}]")
        expected = reader["cube"][parsed]
        printed = np.load(
            io.BytesIO(command("cat", model, "cube", f"--slice={index}", "--npy", "-", text=False).stdout)
        )
        assert bits(printed) == bits(reader.read("cube", parsed)) == bits(expected)


def test_cat_stops_after_a_screenful_only_on_a_terminal(command, model):
    assert on_a_terminal([command.path, "cat", model, "long"], "stdout")[0].split()[-1] == b"999"
    assert on_a_terminal([command.path, "cat", model, "long", "--all"], "stdout")[0].split()[-1] == b"299999"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["cubes"], 1, "did you mean 'cube'"),
        (["half", "--npy", "-"], 1, "tensor 'half'.*bfloat16"),
        (["cube", "--slice", "5"], 2, "tensor 'cube'.*outside"),
        (["cube", "--slice", "::2"], 2, "tensor 'cube'"),
        (["cube", "--slice", "0,0,0,0"], 2, "too many"),
        (["cube", "--bogus"], 2, "tensorkeep cat --help"),
        (["cube", "--threads", "0"], 2, "--threads"),
        ([], 2, "NAME"),
    ],
)
def test_a_failure_has_its_status_and_says_why(command, model, arguments, status, message):
    result = command("cat", model, *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert re.search(message, result.stderr)


def test_a_full_output_is_a_failure(command, model):
    with open("/dev/full", "w") as full:
        assert subprocess.run([command.path, "cat", model, "tenth"], stdout=full).returncode == 1


def test_version_and_help(command):
    assert command("--version").stdout == f"tensorkeep {tk.__version__}\n"
    assert command().returncode == command("lst").returncode == 2
    for subcommand in ("ls", "cat", "verify", "tree", "diff", "average", "salvage", "tidy", "convert"):
        assert f"  {subcommand} " in command("--help").stdout
        assert f"tensorkeep {subcommand} " in command(subcommand, "--help").stdout
    assert command("help", "ls", check=True).stdout == command("ls", "--help").stdout
    assert command("help", check=True).stdout == command("--help").stdout


def test_a_text_file_is_said_to_be_no_weights_file(command, tmp_path):
    (tmp_path / "notes.txt").write_text("some notes\n" * 20)
    assert "it is not a weights file" in command("ls", tmp_path / "notes.txt").stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ve", "verify"), ("cat m x --sl", "--slice"), ("convert a b --format s", "safetensors"), ("ls fi", "")],
)
def test_bash_completes(command, typed, offered):
    script = f"""source <({command.path} completion bash); COMP_WORDS=(tensorkeep {typed})
        COMP_CWORD={len(typed.split())}; _tensorkeep; echo -n "${{COMPREPLY[*]}}" """
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == offered


@pytest.mark.parametrize("launcher", ["native", "python"])
def test_a_terminal_gets_a_progress_bar_and_ctrl_c_stops_the_work(command, tmp_path, launcher):
    # A terabyte of zeros that takes no room, so that the command is sure to be still at work.
    size = 2**40
    header = f'{{"x":{{"dtype":"U8","shape":[{size}],"data_offsets":[0,{size}]}}}}'.encode()
    with (tmp_path / "zeros.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + size)
    program = [command.path] if launcher == "native" else [sys.executable, "-m", "tensorkeep"]
    shown, status = on_a_terminal([*program, "ls", "--sha256", tmp_path / "zeros.safetensors"], "stderr", b"of 1.0 TiB")
    assert status == 130
    assert shown.endswith(b"\r\x1b[Ktensorkeep: interrupted\r\n")

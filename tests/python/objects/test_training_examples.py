"""The two training examples are killed, resume, and end where an unbroken run does."""

import signal
import subprocess
import sys

import tensorkeep as tk


def check_resuming(program, folder, deaths):
    def run(*arguments):
        result = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, timeout=300)
        return result.returncode, int(result.stdout.split()[3]), result.stdout.split()[-1]

    status, start, loss = run(folder / "unbroken")
    assert (status, start) == (0, 0)
    assert float(loss) < 0.03
    for death in deaths:
        assert run(folder / "broken", death)[0] == -signal.SIGKILL
    status, start, resumed_loss = run(folder / "broken")
    assert (status, resumed_loss) == (0, loss)
    assert deaths[-1] / 2 < start <= deaths[-1]

    unbroken, broken = tk.load(folder / "unbroken"), tk.load(folder / "broken")
    assert list(unbroken) == list(broken)
    for key, array in unbroken.items():
        assert (
            array.tolist() == broken[key].tolist()
            if array.dtype == object
            else array.tobytes() == broken[key].tobytes()
        )
    return unbroken


def test_the_cpp_example(example, tmp_path):
    # Before the first save, just after starting one, and between two.
    tensors = check_resuming([example("train_and_resume")], tmp_path, [50, 600, 1450])
    assert tensors["model/kernel/.OPTIMIZER_SLOT/optimizer/momentum/.ATTRIBUTES/VARIABLE_VALUE"].shape == (16, 2)


def test_the_pytorch_example(torch, root, tmp_path):
    tensors = check_resuming([sys.executable, root / "examples" / "train_pytorch.py"], tmp_path, [140])
    assert tensors["optimizer/state/0/exp_avg/.ATTRIBUTES/VARIABLE_VALUE"].any()

"""A process may fork or exit at any moment, whatever its other threads are doing."""

import pytest
from process_scripts import run_script

BUSY_THREADS = """
import itertools, every_call
calls = every_call.make_calls()
finished = {name: threading.Event() for name in calls}
threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))

def repeat(name):
    for turn in itertools.count():
        calls[name](f"{name}/{turn}")
        finished[name].set()

for name in calls:
    threading.Thread(target=repeat, args=[name], daemon=True).start()
for event in finished.values():
    event.wait()
"""


def test_a_child_can_make_every_call_while_its_parent_is_in_all_of_them(tmp_path):
    forks = """
for name in calls:
    assert every_call.succeeds_in_child(calls[name], "child/" + name), name
"""
    run_script(tmp_path, BUSY_THREADS + forks)


@pytest.mark.parametrize(("in_python", "after_python"), [(0, 0), (0.2, 0), (0, 0.2)])
def test_daemon_threads_in_every_call_do_not_spoil_the_exit(tmp_path, in_python, after_python):
    # A finaliser and a C exit handler that sleep let the threads ask for the GIL during shutdown, and after it.
    ending = f"""
import ctypes
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p({int(after_python * 1e6)}), None)
class Lingering:
    def __del__(self, sleep=time.sleep, load=tk.load, write=os.write):
        sleep({in_python})
        write(1, b"%d" % len(load("shared/v2")))
sys.modules["lingering"] = Lingering()
"""
    result = run_script(tmp_path, BUSY_THREADS + ending)
    assert (result.stdout, result.stderr) == ("3", "")


def test_a_finaliser_at_exit_can_save_and_restore_objects(tmp_path):
    code = """
        class Lingering:
            checkpoint = tk.train.Checkpoint(weights=np.ones(2))
            def __del__(self, write=os.write):
                self.checkpoint.read(self.checkpoint.write("last")).assert_consumed()
                write(1, b"restored")
        Lingering()  # This one goes at once, and imports what the other needs.
        sys.modules["lingering"] = Lingering()
    """
    result = run_script(tmp_path, code)
    assert (result.stdout, result.stderr) == ("restored" * 2, "")


def test_a_child_can_load_the_package_that_a_thread_of_its_parent_is_loading(tmp_path):
    code = """
        def fork_during(call, module):
            threading.Thread(target=call).start()
            while module not in sys.modules:
                time.sleep(0.001)
            if not (child := os.fork()):
                signal.alarm(30)
                call()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        fork_during(lambda: tk.load, "numpy")
        # The child's copy of the store may have its parent's lease, so each saves to its own path.
        fork_during(lambda: tk.save(f"memory://m{os.getpid()}", {"a": 1}), "fsspec")
    """
    run_script(tmp_path, code, prelude="import os, signal, threading, time, tensorkeep as tk, logging\n")


def test_a_worker_that_outlives_its_killed_trainer_holds_neither_lock_nor_file(tmp_path):
    code = """
        idle, release = os.pipe()
        answer, report = os.pipe()
        if not (trainer := os.fork()):
            storage = tk._native.Storage.of(".")
            held = storage.try_lock("m.tk-lock"), storage.create("m.data-00000-of-00001", 0, False)
            if not os.fork():
                os.close(release)
                names = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
                os.write(report, b"%d" % sum(name.startswith(os.getcwd()) for name in names))
                os.read(idle, 1)
                os._exit(0)
            os.kill(os.getpid(), 9)
        os.waitpid(trainer, 0)
        assert os.read(answer, 1) == b"0"
        assert tk.load(tk.save("m", {"a": 1})) == {"a": 1}
    """
    run_script(tmp_path, code)

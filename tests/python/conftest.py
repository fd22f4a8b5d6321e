"""Fixtures for every Python test. They expect the `dev` preset to have been built."""

import importlib.util
import os
import signal
import subprocess
from pathlib import Path

# Before TensorFlow: in a conda environment it brings in the newer C++ runtime that PyTorch needs.
import numpy  # noqa: F401
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build" / "dev" / "bin"

os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# A shell starts a background job with SIGINT ignored, which the tests of Ctrl-C and their children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


# The modules that work the extension hardest.
BINDING_MODULES = {
    "test_object_restores.py",
    "test_object_slots.py",
    "test_object_values.py",
    "test_objects.py",
    "test_package.py",
    "test_saver.py",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # A sanitizer's own memory would spoil a measurement.
        is_plain = not {"tf", "torch"} & set(item.fixturenames) and "memory" not in item.name
        if item.path.name in BINDING_MODULES and is_plain:
            item.add_marker("binding")


@pytest.fixture(scope="session")
def require():
    """Skips a test whose program comes from conda-forge and is absent, except in CI, where that is a failure."""

    def require(found, what):
        if not found:
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop(f"{what} is missing; install micromamba and run scripts/test again to get it from conda-forge")

    return require


@pytest.fixture(scope="session")
def tf():
    return importlib.import_module("tensorflow")


@pytest.fixture(scope="session")
def torch(require):
    require(importlib.util.find_spec("torch"), "PyTorch")
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def fixtures():
    """Checkpoints that TensorFlow wrote."""
    return ROOT / "tests" / "fixtures"


@pytest.fixture(scope="session")
def command():
    """Runs the native command. `command.path` is the program."""

    def run(*arguments, **options):
        options = {"capture_output": True, "text": True, "timeout": 300} | options
        return subprocess.run([run.path, *map(str, arguments)], **options)

    run.path = PROGRAMS / "tensorkeep"
    return run


@pytest.fixture(scope="session")
def example():
    """The path of a built C++ example."""
    return lambda name: PROGRAMS / f"example_{name}"

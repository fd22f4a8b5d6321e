"""A module called `tensorflow` that can read checkpoints and nothing else."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from tensorkeep import _native
from tensorkeep._errors import CorruptError, Error, InvalidArgumentError, NotFoundError, UnsupportedError
from tensorkeep.train._tf_reader import DType

_READING = (
    "NewCheckpointReader",
    "checkpoint_exists",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
)
_ERRORS = {
    "OpError": Error,
    "NotFoundError": NotFoundError,
    "DataLossError": CorruptError,
    "InvalidArgumentError": InvalidArgumentError,
}
_ROOTS = ("tensorflow", "tensorflow.compat.v1", "tensorflow.compat.v2")

# Each module, and what it takes from `tensorkeep.train`. Scripts of different ages reach the same functions these ways.
_MODULES: dict[str, tuple[str, ...]] = {
    **{f"{root}{part}": () for root in _ROOTS for part in ("", ".errors")},
    **{f"{root}.train": _READING for root in _ROOTS},
    "tensorflow.compat": (),
    "tensorflow.python": (),
    "tensorflow.python.pywrap_tensorflow": ("NewCheckpointReader",),
    "tensorflow.python.training": (),
    "tensorflow.python.training.checkpoint_utils": ("list_variables", "load_checkpoint", "load_variable"),
    "tensorflow.python.training.py_checkpoint_reader": ("NewCheckpointReader",),
}


class _NeedsTensorFlowError(UnsupportedError, AttributeError):
    """An AttributeError too, so that `hasattr` still answers."""


def _refusal(name: str) -> str:
    return (
        f"{name} needs the real TensorFlow. This is tensorkeep's stand-in, which only reads checkpoints: "
        f"its tensorflow.train has {', '.join(_READING)}"
    )


class _StandInModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        full_name = f"{self.__name__}.{name}"
        if full_name in _MODULES:
            return importlib.import_module(full_name)
        if name in _MODULES[self.__name__]:
            return getattr(importlib.import_module("tensorkeep.train"), name)
        if self.__name__.endswith(".errors") and name in _ERRORS:
            return _ERRORS[name]
        if self.__name__ in _ROOTS and _native.describe_dtype(name)[0] != 0:
            return DType(name)
        raise _NeedsTensorFlowError(_refusal(full_name))


class _StandInImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tensorflow":
            return None
        if name not in _MODULES:
            # Not ModuleNotFoundError, whose message `from tensorflow import name` would replace with its own.
            raise ImportError(_refusal(name), name=name)
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandInModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = __doc__


_IMPORTER = _StandInImporter()


def stand_in_for_tensorflow(*, force: bool = False) -> bool:
    """Makes `import tensorflow` work where TensorFlow is absent, for scripts that only read checkpoints with it.

    The module has the functions of `tf.train` that find and read checkpoints, the dtypes, and the errors that reading
    raises, also under `compat.v1`. Anything else on it raises an error that says so. Some libraries take any module of
    that name for the real one, so import them before this call.

    Args:
        force: Stand in even if TensorFlow is installed, which saves the time that it takes to load.

    Returns:
        Whether the stand-in is in place. False means that the real TensorFlow will be imported.
    """
    if _IMPORTER in sys.meta_path:
        return True
    # A leftover folder of that name is found too, as a package with no origin.
    real = importlib.util.find_spec("tensorflow")
    if real is not None and real.origin is not None:
        if not force:
            return False
        if "tensorflow" in sys.modules:
            raise InvalidArgumentError("the real TensorFlow is already imported, so nothing can stand in for it")
    sys.modules.pop("tensorflow", None)
    sys.meta_path.insert(0, _IMPORTER)
    return True

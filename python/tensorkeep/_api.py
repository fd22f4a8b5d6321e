"""Every public name of the package."""

import importlib
import importlib.util

import tensorkeep.train as train  # noqa: F401

__all__ = ["train"]

for _module in ("_errors", "_io", "_reader", "_distributed", "_inspection", "_convert"):
    if importlib.util.find_spec(f"tensorkeep.{_module}"):
        _facade = importlib.import_module(f"tensorkeep.{_module}")
        globals().update({name: getattr(_facade, name) for name in _facade.__all__})
        __all__ += _facade.__all__

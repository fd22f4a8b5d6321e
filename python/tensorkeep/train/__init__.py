"""TensorFlow's training checkpoints, with no graph and no session: variables are arrays, restored in place."""

import importlib
import importlib.util

__all__ = []

for _module in ("_saver_names", "_object_names", "_drop_in_names"):
    if importlib.util.find_spec(f"tensorkeep.train.{_module}"):
        _facade = importlib.import_module(f"tensorkeep.train.{_module}")
        globals().update({name: getattr(_facade, name) for name in _facade.__all__})
        __all__ += _facade.__all__

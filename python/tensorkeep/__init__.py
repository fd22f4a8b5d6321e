"""Checkpoints and weights files of TensorFlow, Keras, PyTorch and NumPy, with no framework installed.

    import tensorkeep as tk

    arrays = tk.load("model.keras")  # or a TensorFlow checkpoint, safetensors, .pt, .h5, .npz, ...
    tk.save("export/model", arrays)  # a checkpoint that TensorFlow reads

`open` reads parts of tensors. `verify`, `diff`, `convert` and `history` do what the `tensorkeep` command does.
`tensorkeep.train` saves and resumes training runs.
"""

from tensorkeep import _native

__version__: str = _native.VERSION

# The command imports this package too, and must start without NumPy or `typing`, so the names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorkeep._api import *  # noqa: F403
else:

    def _load_names() -> dict[str, object]:
        if "__all__" in globals():
            return globals()
        import importlib
        import logging  # noqa: F401
        import os
        import threading

        # A child that was forked while this thread imports would wait for ever for its import locks, so `fork` waits.
        # The import needs the lock of `logging`, which `fork` takes too. Hooks run in reverse, so that one comes first.
        loading = threading.RLock()
        os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)
        with loading:
            api = importlib.import_module("tensorkeep._api")
            globals().update({name: getattr(api, name) for name in api.__all__}, __all__=api.__all__)
        return globals()

    def __getattr__(name: str) -> object:
        # `from tensorkeep import _module` asks here first, and must not set off the import of everything.
        if (name == "__all__" or not name.startswith("_")) and name in _load_names():
            return globals()[name]
        raise AttributeError(f"module 'tensorkeep' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(_load_names()["__all__"])


del TYPE_CHECKING

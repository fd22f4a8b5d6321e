"""Values without parts as JSON. Reading imports nothing, and calls nothing that a file names."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkeep._arrays._adapters import is_of
from tensorkeep._arrays._torch import dtype_name, imported_torch, torch_dtype
from tensorkeep._errors import UnsupportedError

_PATHS = {kind.__name__: kind for kind in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)}
_TORCH_BASES = (("torch.nn", "Module"), ("torch.optim", "Optimizer"), ("torch.optim.lr_scheduler", "LRScheduler"))


def reference_to(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def imported_class(reference: str) -> type | None:
    """The class that `reference_to` named, if the program has it."""
    module, _, path = reference.partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def _is_torch_class(kind: Any) -> bool:
    return isinstance(kind, type) and any(is_of(kind, *base) for base in _TORCH_BASES)


def _torch_function(name: str) -> Any:
    function = vars(imported_torch().nn.functional).get(name)
    return function if callable(function) and not name.startswith("_") and not isinstance(function, type) else None


def encode_dtype(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else dtype.str


def decode_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(vars(ml_dtypes).get(name, name))
    if dtype.hasobject or (dtype.kind == "V" and dtype.type.__module__ != "ml_dtypes"):
        raise ValueError(f"{dtype} is not a number")
    return dtype


def _is_simple(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcMmSU" or dtype.type.__module__ == "ml_dtypes"


def encode_scalar(value: Any) -> dict[str, Any] | None:
    """None if `value` is of no type that can be stored."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return {"enum": [reference_to(kind), value.value if isinstance(value, enum.Flag) else value.name]}
    if isinstance(value, np.generic) and _is_simple(value.dtype):
        return {"numpy": [encode_dtype(value.dtype), value.tobytes().hex()]}
    if isinstance(value, np.dtype) and _is_simple(value):
        return {"numpy.dtype": encode_dtype(value)}
    if kind in (bytes, bytearray):
        return {kind.__name__: value.hex()}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if kind is range:
        return {"range": [value.start, value.stop, value.step]}
    if kind in _PATHS.values():
        return {"path": [kind.__name__, str(value)]}
    if kind is datetime.timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if kind is datetime.date or (kind is datetime.datetime and isinstance(value.tzinfo, datetime.timezone | None)):
        return {kind.__name__: value.isoformat()}
    if kind is decimal.Decimal:
        return {"Decimal": str(value)}
    if kind is fractions.Fraction:
        return {"Fraction": [value.numerator, value.denominator]}
    return _encode_torch_scalar(value) if "torch" in sys.modules else None


def _encode_torch_scalar(value: Any) -> dict[str, Any] | None:
    torch = sys.modules["torch"]
    if isinstance(value, torch.dtype):
        return {"torch.dtype": dtype_name(value)}
    if isinstance(value, torch.device):
        return {"torch.device": str(value)}
    if isinstance(value, torch.Size):
        return {"torch.Size": list(value)}
    # These two are common as hyperparameters, as in `activation=nn.GELU`.
    if _is_torch_class(value) and imported_class(reference_to(value)) is value:
        return {"torch.class": reference_to(value)}
    if callable(value) and _torch_function(getattr(value, "__name__", "")) is value:
        return {"torch.function": value.__name__}
    return None


def _decode_numpy_scalar(fields: list[str]) -> Any:
    dtype = decode_dtype(fields[0])
    return np.frombuffer(bytes.fromhex(fields[1]), dtype)[0] if dtype.itemsize else dtype.type()


def _require(found: Any, what: str) -> Any:
    if found is None:
        raise UnsupportedError(f"its stored state holds {what}, which this program lacks; import it before restoring")
    return found


def _decode_enum(fields: list[Any], template: Any) -> Any:
    reference, member = fields
    kind = type(template) if isinstance(template, enum.Enum) else imported_class(reference)
    kind = _require(kind if kind is not None and issubclass(kind, enum.Enum) else None, f"the enum {reference}")
    if isinstance(member, int) and issubclass(kind, enum.Flag):
        return kind(member)
    return _require(kind.__members__.get(member), f"the member {member} of {reference}")


def _decode_torch_class(reference: str) -> Any:
    kind = imported_class(reference)
    return _require(kind if _is_torch_class(kind) else None, f"the class {reference}")


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "numpy": _decode_numpy_scalar,
    "numpy.dtype": decode_dtype,
    "bytes": bytes.fromhex,
    "bytearray": bytearray.fromhex,
    "complex": lambda parts: complex(*parts),
    "range": lambda bounds: range(*bounds),
    "path": lambda fields: _PATHS[fields[0]](fields[1]),
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "Decimal": decimal.Decimal,
    "Fraction": lambda parts: fractions.Fraction(int(parts[0]), int(parts[1])),
    "torch.dtype": torch_dtype,
    "torch.device": lambda name: imported_torch().device(name),
    "torch.Size": lambda sizes: imported_torch().Size(sizes),
    "torch.class": _decode_torch_class,
    "torch.function": lambda name: _require(_torch_function(name), f"torch.nn.functional.{name}"),
}


def decode_scalar(tag: str, content: Any, template: Any) -> Any:
    return _decode_enum(content, template) if tag == "enum" else _DECODERS[tag](content)

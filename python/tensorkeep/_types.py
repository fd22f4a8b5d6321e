"""Aliases for annotations."""

import os
from typing import Any, TypeAlias

import numpy as np

StrPath: TypeAlias = str | os.PathLike[str]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

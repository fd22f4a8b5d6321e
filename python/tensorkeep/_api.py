"""Every public name of the package."""

import tensorkeep.train as train
from tensorkeep._arrays._distributed import Sharded
from tensorkeep._errors import (
    CheckpointWarning,
    CorruptError,
    Error,
    InvalidArgumentError,
    IoError,
    MismatchError,
    NotFoundError,
    UnsupportedError,
)
from tensorkeep._io import load, load_into, open, save
from tensorkeep._port import PortDifference, PortReport, port
from tensorkeep._reader import Reader, TensorInfo
from tensorkeep._tensorflow_shim import stand_in_for_tensorflow
from tensorkeep._tools._convert import Conversion, ConvertedTensor, convert
from tensorkeep._tools._history import HistoryEntry, WeightStatistics, history
from tensorkeep._tools._inspection import average, diff, list_tensors, salvage, tidy, verify
from tensorkeep._tools._reports import (
    Average,
    Diff,
    ListedTensor,
    Listing,
    Problem,
    Salvage,
    Statistics,
    TensorDifference,
    TidyStep,
    Total,
    Verification,
)
from tensorkeep.train._tree_files import load_tree, save_tree

__all__ = [
    "Average",
    "CheckpointWarning",
    "Conversion",
    "ConvertedTensor",
    "CorruptError",
    "Diff",
    "Error",
    "HistoryEntry",
    "InvalidArgumentError",
    "IoError",
    "ListedTensor",
    "Listing",
    "MismatchError",
    "NotFoundError",
    "PortDifference",
    "PortReport",
    "Problem",
    "Reader",
    "Salvage",
    "Sharded",
    "Statistics",
    "TensorDifference",
    "TensorInfo",
    "TidyStep",
    "Total",
    "UnsupportedError",
    "Verification",
    "WeightStatistics",
    "average",
    "convert",
    "diff",
    "history",
    "list_tensors",
    "load",
    "load_into",
    "load_tree",
    "open",
    "port",
    "salvage",
    "save",
    "save_tree",
    "stand_in_for_tensorflow",
    "tidy",
    "train",
    "verify",
]

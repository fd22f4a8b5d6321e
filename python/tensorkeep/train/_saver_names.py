"""The public names of the Saver and its neighbours."""

from tensorkeep.train._builders import BaseSaverBuilder, BulkSaverBuilder, SaverOps
from tensorkeep.train._restore_ops import ReaderCache, merge_v2_checkpoints, restore, restore_slice, restore_v2
from tensorkeep.train._saveables import SaveableObject, SaveSpec
from tensorkeep.train._saver import Saver
from tensorkeep.train._saver_def import SaverDef, read_saver_def
from tensorkeep.train._state_file import (
    CheckpointState,
    checkpoint_exists,
    get_checkpoint_state,
    latest_checkpoint,
    remove_checkpoint,
    update_checkpoint_state,
)
from tensorkeep.train._variable import PartitionedVariable, Variable
from tensorkeep.train._warm_start import VocabInfo, init_from_checkpoint, warm_start

__all__ = [
    "BaseSaverBuilder",
    "BulkSaverBuilder",
    "CheckpointState",
    "PartitionedVariable",
    "ReaderCache",
    "SaveSpec",
    "SaveableObject",
    "Saver",
    "SaverDef",
    "SaverOps",
    "Variable",
    "VocabInfo",
    "checkpoint_exists",
    "get_checkpoint_state",
    "init_from_checkpoint",
    "latest_checkpoint",
    "merge_v2_checkpoints",
    "read_saver_def",
    "remove_checkpoint",
    "restore",
    "restore_slice",
    "restore_v2",
    "update_checkpoint_state",
    "warm_start",
]

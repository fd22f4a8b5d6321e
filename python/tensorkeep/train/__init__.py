"""TensorFlow's training checkpoints, with no graph and no session: variables are arrays, restored in place."""

from tensorkeep.train._builders import BaseSaverBuilder, BulkSaverBuilder, SaverOps
from tensorkeep.train._checkpoint import Checkpoint
from tensorkeep.train._manager import CheckpointManager, checkpoints_iterator
from tensorkeep.train._module import Module, Optimizer, PythonState, ResizableVariable
from tensorkeep.train._object_graph import ObjectGraph, ObjectNode, list_objects, live_object_graph, load_object_graph
from tensorkeep.train._restore import RestoreReport, RestoreStatus
from tensorkeep.train._restore_ops import ReaderCache, merge_v2_checkpoints, restore_slice, restore_v2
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
from tensorkeep.train._states._per_rank import PerRank
from tensorkeep.train._states._tree import Tree
from tensorkeep.train._tf_reader import (
    CheckpointReader,
    NewCheckpointReader,
    list_variables,
    load_checkpoint,
    load_variable,
)
from tensorkeep.train._variable import PartitionedVariable, Variable
from tensorkeep.train._warm_start import VocabInfo, init_from_checkpoint, warm_start

__all__ = [
    "BaseSaverBuilder",
    "BulkSaverBuilder",
    "Checkpoint",
    "CheckpointManager",
    "CheckpointReader",
    "CheckpointState",
    "Module",
    "NewCheckpointReader",
    "ObjectGraph",
    "ObjectNode",
    "Optimizer",
    "PartitionedVariable",
    "PerRank",
    "PythonState",
    "ReaderCache",
    "ResizableVariable",
    "RestoreReport",
    "RestoreStatus",
    "SaveSpec",
    "SaveableObject",
    "Saver",
    "SaverDef",
    "SaverOps",
    "Tree",
    "Variable",
    "VocabInfo",
    "checkpoint_exists",
    "checkpoints_iterator",
    "get_checkpoint_state",
    "init_from_checkpoint",
    "latest_checkpoint",
    "list_objects",
    "list_variables",
    "live_object_graph",
    "load_checkpoint",
    "load_object_graph",
    "load_variable",
    "merge_v2_checkpoints",
    "read_saver_def",
    "remove_checkpoint",
    "restore_slice",
    "restore_v2",
    "update_checkpoint_state",
    "warm_start",
]

"""The public names of object-based checkpoints."""

from tensorkeep.train._checkpoint import Checkpoint
from tensorkeep.train._manager import CheckpointManager, checkpoints_iterator
from tensorkeep.train._module import Module, Optimizer, PythonState, ResizableVariable
from tensorkeep.train._object_graph import ObjectGraph, ObjectNode, list_objects, load_object_graph, object_graph
from tensorkeep.train._restore import RestoreReport, RestoreStatus

__all__ = [
    "Checkpoint",
    "CheckpointManager",
    "Module",
    "ObjectGraph",
    "ObjectNode",
    "Optimizer",
    "PythonState",
    "ResizableVariable",
    "RestoreReport",
    "RestoreStatus",
    "checkpoints_iterator",
    "list_objects",
    "load_object_graph",
    "object_graph",
]

"""Keras 3's layers, models, metrics and optimizers.

Their edges are their attributes, as in the checkpoints that TensorFlow makes of them, so that each library restores the
other's. That holds on every backend.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorkeep._arrays._adapters import is_of
from tensorkeep._errors import MismatchError
from tensorkeep.train._stored import StoredObject
from tensorkeep.train._survey import Survey

# The attribute in which an optimizer refers to the variables that it trains.
TRAINED = "_trainable_variables"

_BASES = (("keras", "Layer"), ("keras", "Optimizer"), ("keras", "Metric"), ("keras.random", "SeedGenerator"))
# What `fit` makes at its first step and resets at each epoch, and the second lists that the backends keep.
_NOT_STATE = ("_compile_metrics", "_compile_loss", "_self_", "_torch_params", "_modules", "_tracked")
_EXIST_BEFORE_BUILDING = ("optimizer", "_loss_tracker", "_metrics", "seed_generator", "_seed_generators")


def is_keras_object(kind: type) -> bool:
    return any(is_of(kind, *base) for base in _BASES)


def is_keras_optimizer(value: Any) -> bool:
    return is_of(type(value), "keras", "Optimizer")


def keras_children(owner: Any) -> dict[str, Any]:
    """Its variables and the objects that hold some. Containers are copies, from which all else is left out."""
    # During `fit`, the JAX backend keeps the values outside the variables.
    if getattr(owner, "_jax_state", None) is not None:
        owner.jax_state_sync()
    attributes = {**vars(owner).get("_modules", {}), **vars(owner)}
    unwanted = {id(item) for name, item in attributes.items() if name in _NOT_STATE[:2]}
    wanted = {name: item for name, item in attributes.items() if not name.startswith(_NOT_STATE)}
    return _state_in(wanted, unwanted) or {}


def other_attributes(owner: Any, children: dict[str, Any]) -> list[tuple[str, Any]]:
    """The attributes that are not among its `children`, except those that are left out on purpose."""
    return [item for item in vars(owner).items() if item[0] not in children and not item[0].startswith(_NOT_STATE)]


def _state_in(value: Any, unwanted: set[int]) -> Any:
    if id(value) in unwanted:
        return None
    if is_keras_object(type(value)) or is_of(type(value), "keras", "Variable"):
        return value
    if isinstance(value, str | bytes) or not isinstance(value, Mapping | Sequence):
        return None
    items = value.items() if isinstance(value, Mapping) else ((str(at), item) for at, item in enumerate(value))
    inner = unwanted | {id(value)}
    found = {name: _state_in(item, inner) for name, item in items if isinstance(name, str)}
    return {name: item for name, item in found.items() if item is not None} or None


def unsaved_part_of(layer: Any) -> str | None:
    """What a layer has learnt that is not in a variable."""
    has_adapted = hasattr(layer, "adapt") and not getattr(layer, "_has_input_vocabulary", False)
    return "what `adapt` taught it" if has_adapted and not getattr(layer, "weights", True) else None


def is_unbuilt(owner: Any, stored: StoredObject) -> bool:
    """Whether `owner` has yet to make the variables that are stored for it."""
    if is_keras_optimizer(owner):
        return not owner.built and _trained_nodes(stored) != []
    if not is_of(type(owner), "keras", "Layer") or owner.built or owner.weights:
        return False
    seen, queue = {stored.node}, [stored]
    for node in queue:
        for name, number in node.children.items():
            if name not in _EXIST_BEFORE_BUILDING and number not in seen and (child := node.child(name)) is not None:
                seen.add(number)
                queue.append(child)
    return any(node.keys for node in queue)


def _trained_nodes(stored: StoredObject) -> list[int]:
    trained = stored.child(TRAINED)
    return [] if trained is None else list(trained.children.values())


def prepare_optimizer(optimizer: Any, stored: StoredObject, survey: Survey) -> bool:
    """Builds an optimizer for the variables that its stored state is about, or checks that it was built for them.

    Returns whether the graph leads to those variables in some other way than through the optimizer.
    """
    nodes = _trained_nodes(stored)
    variables = [survey.partner_of(node) for node in nodes]
    if not optimizer.built and nodes and all(is_of(type(one), "keras", "Variable") for one in variables):
        optimizer.build(variables)
    own = list(getattr(optimizer, TRAINED))
    if not all(map(survey.reaches, own)):
        return False
    partners = [survey.stored_node_of(one) for one in own]
    if nodes and own and partners != nodes and any(node is not None for node in partners):
        raise MismatchError(
            f"its stored state is about {len(nodes)} variables, and they are not the {len(own)} that the optimizer "
            "was built for, in the same order; was a layer frozen or moved? Give an optimizer that is not built yet, "
            "or exclude it"
        )
    return True

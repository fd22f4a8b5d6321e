"""Starting some of a model's variables from another model's checkpoint."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._types import StrPath
from tensorkeep.train._not_found import missing_is_value_error
from tensorkeep.train._saveables import Binding, Leaf, VarList, leaves_of


@dataclass(frozen=True)
class VocabInfo:
    """Moves the rows of a variable to where their tokens now are. A vocabulary is a text file of one token a line."""

    new_vocab: StrPath
    new_vocab_size: int
    """How many of its tokens count; -1 for all."""
    num_oov_buckets: int
    """How many rows follow those of the tokens."""
    old_vocab: StrPath
    old_vocab_size: int = -1
    """How many tokens of the old vocabulary count; -1 for all."""
    backup_initializer: Callable[[tuple[int, ...]], ArrayLike] | None = None
    """Given a shape, returns the rows that have no old one, in order. By default they are zero."""
    axis: int = 0
    """The axis that the tokens index."""


def init_from_checkpoint(
    ckpt_dir_or_file: StrPath,
    assignment_map: Mapping[str, Any] | Iterable[tuple[str, Any]],
    var_list: VarList = (),
) -> dict[str, str]:
    """Fills chosen variables from a checkpoint at once, after checking all of them.

    Args:
        ckpt_dir_or_file: Anything that `tensorkeep.open` takes.
        assignment_map: From a stored name to a variable, its slices or its name; or from a stored scope, such as
            "old/" or "/" for the root, to a live one. A list of pairs may use one source twice.
        var_list: The variables that names and scopes refer to, as a list or as a dict that names them.

    Returns:
        For each variable that was filled, the stored tensor. A bare array in the map goes by the stored name.

    Raises:
        InvalidArgumentError: An entry selects nothing or pairs a scope with a name, or a variable has two sources.
        NotFoundError: The checkpoint or a tensor is missing. As in TensorFlow, it is a ValueError too.
        MismatchError: A dtype or a shape differs.
    """
    pairs = assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map
    mapped, listed = Binding(for_restore=True, home=assignment_map), Binding(for_restore=True)
    rules = [
        (key, live if isinstance(live, str) else list(leaves_of(mapped.entries_of({key: live})))) for key, live in pairs
    ]
    with missing_is_value_error():
        filled = dict(_native.init_from_checkpoint(ckpt_dir_or_file, rules, _named_leaves(listed, var_list)))
    mapped.finish()
    listed.finish(filled)
    return filled


def warm_start(
    ckpt_to_initialize_from: StrPath,
    vars_to_warm_start: str | Iterable[Any] | None = ".*",
    var_name_to_vocab_info: Mapping[str, VocabInfo] | None = None,
    var_name_to_prev_var_name: Mapping[str, str] | None = None,
    *,
    var_list: VarList = (),
) -> dict[str, str]:
    """Fills the selected variables from the stored tensors of the same names, after checking all of them.

    Args:
        ckpt_to_initialize_from: Anything that `tensorkeep.open` takes.
        vars_to_warm_start: A regular expression, which selects the trainable variables of `var_list` whose names start
            with a match; a list of them, which also select the others; the variables themselves; or None for only
            those that have a vocabulary.
        var_name_to_vocab_info: The variables whose rows are to follow their tokens.
        var_name_to_prev_var_name: Where the checkpoint has another name for a variable.
        var_list: The variables to select from, as a list or as a dict that names them.

    Returns:
        For each variable that was filled, the stored tensor.

    Raises:
        InvalidArgumentError: A pattern selects nothing, or an entry is about a variable that is not selected.
        NotFoundError: The checkpoint or a tensor is missing. As in TensorFlow, it is a ValueError too.
        MismatchError: A dtype or a shape differs.
    """
    only_trainable = vars_to_warm_start is None or isinstance(vars_to_warm_start, str)
    if vars_to_warm_start is None or isinstance(vars_to_warm_start, str):
        patterns = [] if vars_to_warm_start is None else [vars_to_warm_start]
    else:
        patterns = list(vars_to_warm_start)
        if isinstance(vars_to_warm_start, Mapping):
            patterns, var_list = [".*"], vars_to_warm_start
        elif not all(isinstance(item, str) for item in patterns):
            patterns, var_list = [".*"], patterns
    vocabularies, renames = dict(var_name_to_vocab_info or {}), dict(var_name_to_prev_var_name or {})
    binding = Binding(for_restore=True)
    leaves = _named_leaves(binding, var_list)
    with missing_is_value_error():
        filled = dict(
            _native.warm_start(ckpt_to_initialize_from, leaves, patterns, _match, only_trainable, vocabularies, renames)
        )
    binding.finish(filled)
    return filled


def _named_leaves(binding: Binding, var_list: VarList) -> list[Leaf]:
    return [
        leaf if entry[0] is None else leaf._replace(name=entry[0])
        for entry in binding.entries_of(var_list)
        for leaf in leaves_of([entry])
    ]


def _match(pattern: str, name: str) -> re.Match[str] | None:
    try:
        return re.match(pattern, name)
    except re.error as error:
        raise InvalidArgumentError(f"the pattern {pattern!r} is malformed: {error}") from None

"""What the tools that look into checkpoints return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tensorkeep._reader import TensorInfo


@dataclass(frozen=True)
class Statistics:
    """A tensor's values in float64, complex ones by magnitude. The first four leave out NaNs and infinities."""

    minimum: float
    maximum: float
    mean: float
    deviation: float
    zeros: int
    nans: int
    infinities: int


@dataclass(frozen=True)
class ListedTensor(TensorInfo):
    """A tensor, with what else was asked for."""

    role: str | None
    """One of "weights", "optimizer", "moving averages" and "other"."""
    statistics: Statistics | None
    """None for strings and variants."""
    sha256: str | None
    """Of the values, so the same in every format. None for variants."""
    readable_name: str = ""
    """Such as "dense/kernel". Without an object graph it is the key."""


@dataclass(frozen=True)
class Total:
    """The sums over some tensors of a listing."""

    tensors: int
    elements: int
    nbytes: int


@dataclass(frozen=True)
class Listing:
    """The result of `list_tensors`."""

    path: str
    format: str
    tensors: dict[str, ListedTensor]
    """By the key under which each is stored."""
    total: Total
    by_role: dict[str, Total]
    """Empty unless `roles` was asked for."""


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong. Branch on the kind, never on the wording."""

    kind: Literal[
        "missing-file",
        "cut-short",
        "foreign-file",
        "mixed-saves",
        "damaged",
        "unreadable-tensor",
        "not-finite",
        "state-file",
        "saved-model",
        "unfinished-save",
    ]
    file: str
    description: str
    """What was found, and the likely cause."""
    next_step: str
    tensors: list[str]
    """Those that it affects, as far as they are known."""
    readable_names: list[str] = field(default_factory=list)
    """One for each of those."""
    shared_with: list[str] = field(default_factory=list)
    """The other checkpoints in the folder that have this damage too, since they share the file."""


@dataclass(frozen=True)
class Verification:
    """The result of `verify`. It is true if all is well."""

    path: str
    format: str
    tensors: int
    intact: int
    intact_bytes: int
    unchecked: int
    """How many of the intact tensors have no checksum, as in a safetensors file of another writer."""
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Salvage:
    """The result of `salvage`."""

    path: str
    """What was written."""
    source: Verification
    """What `verify` found in the source."""
    lost: list[str]
    """The keys of the tensors that were not written."""


@dataclass(frozen=True)
class TidyStep:
    """One thing that `tidy` does, would do, or refrains from."""

    action: Literal["remove", "rewrite", "keep", "finish"]
    path: str
    reason: str
    nbytes: int
    """What a removal frees."""


@dataclass(frozen=True)
class TensorDifference:
    """A tensor on which two checkpoints disagree. The numbers are None where the values cannot be compared."""

    a: TensorInfo | None
    """None if only the second checkpoint has it."""
    b: TensorInfo | None
    """None if only the first has it."""
    differing: int | None = None
    """How many elements do not agree."""
    largest: float | None = None
    """The largest |a − b|: infinite where only one side is NaN, and zero for strings."""
    largest_relative: float | None = None
    position: int | None = None
    """The flat index of the largest difference, or of the first string that differs."""
    readable_name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Diff:
    """The result of `diff`."""

    differences: dict[str, TensorDifference]
    agreeing: int
    """How many tensors agree."""
    largest: float
    """The largest |a − b| in any tensor, those that agree included."""
    skipped: int = 0
    """How many tensors of training state and bookkeeping were not compared, since one side's kind of file has none."""

    @property
    def same(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        raise TypeError("a Diff could be true for the same or for different; test `.same` or `.differences`")


@dataclass(frozen=True)
class Average:
    """The result of `average`."""

    path: str
    sources: list[str]
    averaged: int
    """How many tensors are means."""
    copied: int
    """How many tensors were taken from the last source."""

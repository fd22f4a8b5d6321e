"""Listing, verifying, rescuing, comparing and averaging checkpoints.

Paths are whatever `tensorkeep.open` takes. Values are streamed, so a checkpoint may be larger than memory.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._reader import TensorInfo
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
from tensorkeep._types import StrPath


def one_or_many(items: Any) -> list[Any]:
    """An argument that is one pattern or path, or any number of them, as a list."""
    return [items] if isinstance(items, str | bytes | os.PathLike) else list(items)


def _verification(fields: tuple[Any, ...]) -> Verification:
    path, format_name, tensors, intact, intact_bytes, unchecked, problems = fields
    return Verification(path, format_name, tensors, intact, intact_bytes, unchecked, [Problem(*p) for p in problems])


def list_tensors(
    path: StrPath,
    *,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    roles: bool = False,
    statistics: bool = False,
    sha256: bool = False,
    threads: int | None = None,
) -> Listing:
    """Describes the tensors of a checkpoint, as `tensorkeep ls` does.

    Args:
        path: The checkpoint.
        include: If given, only tensors whose whole name matches one of these regular expressions.
        exclude: Leave out those that match one of these.
        roles: Tell weights from optimizer state and moving averages, and total each.
        statistics: Read the values, and give their range, mean and deviation, and count zeros, NaNs and infinities.
        sha256: Read the values, and give a digest of each tensor.
        threads: The most threads to use.
    """
    found, format_name, rows, total, by_role = _native.list_tensors(
        path, one_or_many(include), one_or_many(exclude), roles, statistics, sha256, threads
    )
    tensors = {
        name: ListedTensor(name, dtype, shape, nbytes, role, summary and Statistics(*summary), digest, readable)
        for (name, dtype, shape, nbytes), role, summary, digest, readable in rows
    }
    return Listing(found, format_name, tensors, Total(*total), {role: Total(*fields) for role, fields in by_role})


def verify(path: StrPath, *, finite: bool = False, threads: int | None = None) -> Verification:
    """Checks every tensor of a checkpoint, and reports all that is wrong instead of raising at the first.

    Args:
        path: The checkpoint. A training folder means its newest, even if only an older one is whole.
        finite: Also count NaN and infinite values as problems.
        threads: The most threads to use.

    Returns:
        A report that is true if all is well. Each of its `problems` has a cause, a next step and the tensors affected.

    Raises:
        NotFoundError: There is no checkpoint to examine.
    """
    return _verification(_native.verify(path, finite, threads))


def salvage(source: StrPath, destination: StrPath, *, force: bool = False, threads: int | None = None) -> Salvage:
    """Writes out every intact tensor of a damaged checkpoint, and names the rest in the result's `lost`.

    Args:
        source: The checkpoint, which is left as it is.
        destination: A V2 prefix, or a `.safetensors` or `.npz` file.
        force: Replace a checkpoint at the destination.
        threads: The most threads to use.

    Raises:
        CorruptError: No tensor is intact.
    """
    path, report, lost = _native.salvage(source, destination, force, threads)
    return Salvage(path, _verification(report), lost)


def tidy(folder: StrPath, *, apply: bool = False, older_than_minutes: float | None = None) -> list[TidyStep]:
    """Finds what interrupted saves left in a folder, and what its state file gets wrong.

    It never touches a running save or a whole checkpoint.

    Args:
        folder: The training folder.
        apply: Remove the leftovers and repair the state file. False changes nothing.
        older_than_minutes: TensorFlow takes no lock, so its save counts as over only once its files have rested this
            long. The default is 15.
    """
    return [TidyStep(*fields) for fields in _native.tidy(folder, apply, older_than_minutes)]


def diff(
    a: StrPath,
    b: StrPath,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    ignore_dtypes: bool = False,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    threads: int | None = None,
) -> Diff:
    """Compares the tensors of two checkpoints of any format, paired by what they are and not by their keys.

    Two numbers agree if `abs(a - b) <= atol + rtol * abs(b)`, and a NaN agrees with a NaN. With `ignore_dtypes`,
    tensors of different dtypes agree if their values do. `include` and `exclude` are as for `list_tensors`.

    Returns:
        A report with `same`, and the `differences` by their key in `a`, or else in `b`.

    Raises:
        MismatchError: It is in doubt which tensor is which.
    """
    rows, agreeing, largest, skipped = _native.diff(
        a, b, atol, rtol, ignore_dtypes, one_or_many(include), one_or_many(exclude), threads
    )
    differences = {
        name: replace(
            TensorDifference(in_a and TensorInfo(*in_a), in_b and TensorInfo(*in_b), *values), readable_name=readable
        )
        for name, readable, in_a, in_b, values in rows
    }
    return Diff(differences, agreeing, largest, skipped)


def average(
    sources: StrPath | Iterable[StrPath],
    destination: StrPath,
    *,
    last: int | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    force: bool = False,
    durable: bool = True,
    threads: int | None = None,
) -> Average:
    """Writes the mean of several checkpoints.

    Floating and complex values are summed in float64 and rounded once to their own dtype. Integers, booleans,
    strings and counters come from the last source. Tensors are paired as by `diff`.

    Args:
        sources: The checkpoints, or with `last` one training folder.
        destination: A V2 prefix, or a `.safetensors` or `.npz` file.
        last: Take so many of the folder's newest checkpoints.
        include: As for `list_tensors`.
        exclude: As for `list_tensors`.
        force: Replace a checkpoint at the destination. A source is never replaced.
        durable: As for `save`.
        threads: The most threads to use.

    Raises:
        MismatchError: The sources differ in their tensors, dtypes or shapes, or it is in doubt which is which.
    """
    if last is not None and last < 1:
        raise InvalidArgumentError(f"last must be at least 1, not {last}")
    filters = one_or_many(include), one_or_many(exclude)
    return Average(*_native.average(one_or_many(sources), destination, last or 0, *filters, force, durable, threads))

"""Converting a checkpoint to another format or layout."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._tools._inspection import one_or_many
from tensorkeep._types import StrPath


@dataclass(frozen=True)
class ConvertedTensor:
    """One tensor that `convert` wrote, or would write."""

    dtype: str
    """TensorFlow's name for it, such as "bfloat16"."""
    shape: tuple[int, ...]
    sources: tuple[str, ...]
    """The tensors of the source that it is made from."""
    steps: str
    """What was done to them, such as "cast bfloat16, transpose". Empty if the values are as they were."""


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote, or would write."""

    path: str
    """The path that opens the result; in a dry run, the destination as given."""
    format: str
    written: dict[str, ConvertedTensor]
    left_out: dict[str, str]
    """The reason for each tensor of the source that is not in the result."""


def convert(
    source: StrPath,
    destination: StrPath,
    *,
    format: Literal["v1", "v2", "safetensors", "npz"] | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    strip_optimizer: bool = False,
    promote_averages: bool = False,
    rename: Mapping[str, str] | None = None,
    transpose: str | Iterable[str] = (),
    cast: Any = None,
    rules: StrPath | None = None,
    preset: Literal["bert", "gpt2", "t5"] | None = None,
    reverse: bool = False,
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    keep_slices: bool = False,
    durable: bool = True,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    from_object: str | None = None,
    like: StrPath | None = None,
    strict: bool = False,
) -> Conversion:
    r"""Writes the checkpoint at `source` to `destination`, with the changes asked for.

    It streams, so the checkpoint may be larger than memory, and it never changes `source`. A pattern is a regular
    expression in RE2's syntax that must match the whole of a name in `source`. An object checkpoint is edited through
    its graph, so TensorFlow still restores the result.

    Args:
        source: Any path that `open` takes.
        destination: A prefix, or a file that ends in ".safetensors" or ".npz".
        format: By default V2, unless `destination` ends like another format.
        include: Keeps only the tensors that match one of these patterns.
        exclude: Leaves out the tensors that match one of these patterns.
        strip_optimizer: Leaves out what only training needs: optimizers, schedules, generators and metrics' counters.
        promote_averages: Stores each moving average in place of its weight.
        rename: New names by pattern, such as `{r"old/(.*)": r"new/\1"}`. The first that matches a tensor applies.
        transpose: Reverses the axes of the tensors that match one of these patterns.
        cast: A dtype or its name. Tensors of the same kind (floating, integer or complex) are rounded to it,
            except for counters.
        rules: The path of a rules file.
        preset: Built-in rules that map TensorFlow's release of a model to Hugging Face's layout.
        reverse: Applies the rules from right to left.
        shards: How many data files to spread the tensors over.
        max_shard_bytes: The largest size of a data file, instead of their number.
        keep_slices: In V1 and V2, keeps a tensor's slices instead of joining them.
        durable: False skips the syncs, as for `save`.
        force: Replaces what is at `destination`, unless that is the source.
        dry_run: Only works out the result, and writes nothing.
        threads: The most threads to use.
        from_object: The path of one object, such as "model". Only what it holds is written, under the names that it
            has within it: for a PyTorch module, the keys of its `state_dict`.
        like: A checkpoint or a SavedModel to write the values into a copy of. The copy keeps its keys, graph, dtypes
            and other files, and its own value wherever `source` has none.
        strict: Refuses, instead of warning of, a tensor that no rule matches and a weight that is only in `source` or
            only in `like`.

    Raises:
        InvalidArgumentError: A pattern or rule is malformed or matches nothing, or two tensors would get one name.
        MismatchError: A step of a rule does not fit a tensor's shape, or the values do not fit `like`.
        UnsupportedError: The format cannot hold a tensor.
        IoError: `destination` exists, or storage failed.
    """
    for option, count in (("shards", shards), ("max_shard_bytes", max_shard_bytes)):
        if count is not None and count < 1:
            raise InvalidArgumentError(f"{option} must be at least 1, not {count}")
    options = {
        "format": format,
        "include": one_or_many(include),
        "exclude": one_or_many(exclude),
        "strip_optimizer": strip_optimizer,
        "promote_averages": promote_averages,
        "rename": list(dict(rename or {}).items()),
        "transpose": one_or_many(transpose),
        "cast": cast,
        "rules": rules,
        "preset": preset,
        "reverse": reverse,
        "keep_slices": keep_slices,
        "durable": durable,
        "force": force,
        "dry_run": dry_run,
        "threads": threads,
        "from_object": from_object,
        "like": like,
        "strict": strict,
    }
    path, written_format, written, left_out = _native.convert(
        source, destination, shards or 0, max_shard_bytes or 0, options
    )
    return Conversion(path, written_format, {name: ConvertedTensor(*facts) for name, *facts in written}, left_out)

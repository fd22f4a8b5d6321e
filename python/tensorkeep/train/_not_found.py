"""Where TensorFlow raises a ValueError for something that is not there, callers may catch either."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorkeep._errors import NotFoundError


class NotFoundValueError(NotFoundError, ValueError):
    """A checkpoint or a tensor is missing."""


@contextmanager
def missing_is_value_error() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise NotFoundValueError(*error.args) from None

"""The exceptions and the warning. Each exception also derives from the built-in that a caller would catch."""

import sys
import warnings


class Error(Exception):
    """The base of every exception that tensorkeep raises. Branch on the type, never on the wording."""


class NotFoundError(Error, FileNotFoundError, KeyError):
    """A checkpoint, one of its files or a tensor is not there."""


class CorruptError(Error, ValueError):
    """Stored bytes are damaged, cut short or contradict each other."""


class MismatchError(Error, ValueError):
    """What is stored is sound, but differs in dtype or shape from what the caller expects."""


class InvalidArgumentError(Error, ValueError):
    """The call is wrong whatever the files hold."""


class UnsupportedError(Error, NotImplementedError):
    """The request is past a stated limit, or beyond what the format can express."""


class IoError(Error, OSError):
    """Storage failed or refused. `errno` is set where the system gave one."""


class CheckpointWarning(UserWarning):
    """Something worth knowing that did not stop the call, such as a damaged checkpoint that was skipped."""


def warn(message: str) -> None:
    """Warns at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "tensorkeep":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CheckpointWarning, stacklevel=level)

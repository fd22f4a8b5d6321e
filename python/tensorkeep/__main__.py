"""The `tensorkeep` command: the same C++ code as the native one, with URLs opened through fsspec."""

import sys

from tensorkeep import _native


def main() -> int:
    """Runs the command on `sys.argv` and returns its exit status."""
    return _native.run_command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())

"""Runs code in a process of its own, where it may fork, exit, or lower its limits."""

import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = "import os, resource, sys, threading, time, numpy as np, tensorkeep as tk\n"


def run_script(folder, code, *arguments, prelude=PRELUDE, **options):
    """Fails unless it ends with status 0. It can import the modules beside this one."""
    source = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{prelude}{textwrap.dedent(code)}"
    call = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source, *map(str, arguments)]
    result = subprocess.run(call, cwd=folder, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result

"""The rule at the top of src/platform/fork.h, checked in the built library."""

import subprocess


def test_the_library_has_no_static_with_a_hidden_lock_or_a_destructor(root):
    call = ["nm", "--undefined-only", "--print-file-name", root / "build" / "dev" / "src" / "libtensorkeep.a"]
    symbols = subprocess.run(call, capture_output=True, text=True, check=True).stdout.splitlines()
    assert any(line.endswith(" pthread_atfork") for line in symbols)
    assert [line for line in symbols if line.endswith((" __cxa_guard_acquire", " __cxa_atexit"))] == []

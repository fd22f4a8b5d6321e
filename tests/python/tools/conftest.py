"""What the tests of conversions share."""

import pytest

import tensorkeep as tk


@pytest.fixture
def converted(tmp_path):
    """Saves arrays, converts them and loads the result. `rules` is the text of a rules file."""

    def run(arrays, rules=None, **options):
        if rules is not None:
            options["rules"] = tmp_path / "my.rules"
            options["rules"].write_bytes(rules if isinstance(rules, bytes) else rules.encode())
        tk.save(tmp_path / "source", arrays, durable=False)
        return tk.load(tk.convert(tmp_path / "source", tmp_path / "result", force=True, durable=False, **options).path)

    return run

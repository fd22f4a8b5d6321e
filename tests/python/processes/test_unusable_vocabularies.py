"""A warm start never throws all of an embedding away in silence."""

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep import train


def warm_start(folder, old, live, **options):
    (folder / "old").write_bytes(old)
    (folder / "new").write_bytes(b"a\nb\n")
    info = train.VocabInfo(folder / "new", 2, 0, folder / "old", **options)
    train.warm_start(tk.save(folder / "m", {"e": np.ones((4, 2))}), "e", {"e": info}, var_list={"e": live})


@pytest.mark.parametrize(
    ("old", "options"), [(b"", {}), (b"\r\n\n", {}), (b"\xef\xbb\xbf", {}), (b"a\n", {"old_vocab_size": 0})]
)
def test_an_empty_old_vocabulary_is_refused(tmp_path, old, options):
    live = np.full((2, 2), 9.0)
    with pytest.raises(tk.InvalidArgumentError, match="old: the old vocabulary is empty"):
        warm_start(tmp_path, old, live, **options)
    assert (live == 9).all()


def test_vocabularies_with_no_token_in_common_get_a_warning(tmp_path):
    with pytest.warns(tk.CheckpointWarning, match="none of its tokens"):
        warm_start(tmp_path, b"a\t10\nb\t7\n", np.ones((2, 2)))

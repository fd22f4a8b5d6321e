"""What the docs and the first examples show is true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_python_on_a_page_runs_from_top_to_bottom(request, tmp_path, page):
    code = "\n".join(python_blocks(page))
    if "import torch" in code:
        request.getfixturevalue("torch")
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("language", ["c++", "python"])
def test_the_quickstart_prints_its_checkpoint_and_tensorflow_reads_it(tf, example, tmp_path, language):
    call = [example("quickstart")] if language == "c++" else [sys.executable, ROOT / "examples" / "quickstart.py"]
    result = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "dense/kernel: float32, 24 bytes\nglobal_step: int64, 8 bytes\nlast row: 4 5\n"
    assert tf.train.load_variable(str(tmp_path / "run" / "model"), "dense/kernel").tolist() == [[0, 1], [2, 3], [4, 5]]


def test_a_missing_dependency_stops_cmake_with_its_debian_package(tmp_path):
    call = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", "-DCMAKE_DISABLE_FIND_PACKAGE_Snappy=ON"]
    result = subprocess.run(call, capture_output=True, text=True)
    assert result.returncode != 0
    assert "apt-get install libsnappy-dev" in result.stderr

"""What the docs and the first examples show is true."""

import os
import re
import shlex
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


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def without_code(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_code(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_command_takes_every_command_line_that_is_shown(command, tmp_path):
    """The files that they name are not there, so most fail, but never for their subcommand or options."""
    overview = command("--help").stdout
    subcommands = re.findall(r"^  ([a-z]+)  ", overview, re.MULTILINE)
    texts = [overview, *(command(name, "--help").stdout for name in subcommands), *(page.read_text() for page in PAGES)]
    lines = {line for text in texts for line in re.findall(r"^(?:\$ |  )?tensorkeep ([a-z]+ .*?)(?:  |$)", text, re.M)}
    # Neither a sentence that starts with the project's name, nor a synopsis, nor a URL.
    calls = [line for line in lines if line.split()[0] in subcommands and not re.search(r" [A-Z]{3}|\[-|://", line)]
    assert len(calls) > 50
    for call in calls:
        assert "--help'" not in command(*shlex.split(call, comments=True), cwd=tmp_path).stderr, call
    assert "--help'" in command("ls", "run", "--no-such-option", cwd=tmp_path).stderr


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_python_reference_is_what_the_docstrings_say():
    call = [sys.executable, ROOT / "scripts" / "write_reference.py", "--check"]
    result = subprocess.run(call, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_published_figures_are_those_of_the_benchmarks_data():
    call = [sys.executable, ROOT / "bench" / "report.py", "--check"]
    result = subprocess.run(call, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("language", ["c++", "python"])
def test_the_quickstart_prints_its_checkpoint_and_tensorflow_reads_it(tf, example, tmp_path, language):
    call = [example("quickstart")] if language == "c++" else [sys.executable, ROOT / "examples" / "quickstart.py"]
    result = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "dense/kernel: float32, 24 bytes\nglobal_step: int64, 8 bytes\nlast row: 4 5\n"
    assert tf.train.load_variable(str(tmp_path / "run" / "model"), "dense/kernel").tolist() == [[0, 1], [2, 3], [4, 5]]


def test_the_demo_shows_what_it_says(torch, command, tmp_path):
    """It stops at any `diff` that finds a difference. With PyTorch at hand it also ports the model anew."""
    path = os.pathsep.join([str(command.path.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    call = [ROOT / "examples" / "demo" / "tour.sh", tmp_path]
    result = subprocess.run(call, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "$ tensorkeep diff run unbroken" in result.stdout
    assert (tmp_path / "live.rules").read_text() == (tmp_path / "classifier.rules").read_text()


def test_a_missing_dependency_stops_cmake_with_its_debian_package(tmp_path):
    call = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", "-DCMAKE_DISABLE_FIND_PACKAGE_Snappy=ON"]
    result = subprocess.run(call, capture_output=True, text=True)
    assert result.returncode != 0
    assert "apt-get install libsnappy-dev" in result.stderr

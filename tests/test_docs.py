import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
FOLDERS = [
    ".ci",
    "benchmarks",
    "commands",
    "docs",
    "engine",
    "examples",
    "files",
    "kernels",
    "schedules",
    "src",
    "tests",
    "workers",
]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/ndimage.md", "docs/numpy.md"])
def test_the_code_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks))
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no heading #{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_paths_in_backticks_exist(page):
    code = " ".join(re.findall(r"`+([^`]*)`+", page.read_text()))
    paths = re.findall(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, FOLDERS))})/[\w./*-]*", code)
    made_by_ci = ".ci/environments/"
    assert [path for path in paths if not path.startswith(made_by_ci) and not any(ROOT.glob(path))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_files_that_are_named_without_their_folder_exist(page):
    sources = [path for folder in FOLDERS if folder != ".ci" for path in (ROOT / folder).rglob("*.*")]
    names = re.findall(r"`([\w/*]+\.(?:py|cl))`", page.read_text())
    assert [name for name in names if not any(path.match(name) for path in sources)] == []

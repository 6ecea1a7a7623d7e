"""The manual's examples run, and its relative links resolve."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lsqstudio.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, tmp_path):
    script = "\n".join(extract_code_blocks(page, "python"))
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "console")],
    ids=lambda page: page.name,
)
def test_command_line_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in extract_code_blocks(page, "console"):
        for command in re.findall(
            r"^\$ (?:lsqstudio|\./run) (.*)", block.replace("\\\n", ""), re.M
        ):
            arguments = shlex.split(command)
            assert (
                main(
                    [
                        str(ROOT / argument) if argument.startswith("resources/") else argument
                        for argument in arguments
                    ]
                )
                == 0
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""The manual's examples run, its links lead somewhere, and its tables are true."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from caffe_py import demo
from caffe_tools import cli

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def script(page):
    """The page's Python blocks, on the lines that they have in the page."""
    text, lines = read(page), []
    for block in FENCE.finditer(text):
        if block[1] == "python":
            lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
            lines += block[2].splitlines()
    return "\n".join(lines)


def commands(page):
    """The arguments of each caffe-py command in a shell block, up to a pipe or a redirection."""
    for language, block in FENCE.findall(read(page)):
        if language not in ("", "sh", "bash", "shell", "console"):
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if language == "console" and not line.startswith("$ "):
                continue
            for command in re.split(r" (?:\|\|?|&&|2?>)|; ", line):
                if found := re.match(
                    r"\s*(?:\$ )?(?:\w+=\S* |mpiexec .*? )*caffe-py (.*)", command
                ):
                    yield shlex.split(found[1], comments=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run(*arguments, folder=None):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", list(filter(script, PAGES)), ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path):
    for file in (demo.DEPLOY, demo.WEIGHTS, demo.REFERENCE, demo.IMAGE, demo.LABEL_MAP):
        shutil.copy(file, tmp_path)
    (tmp_path / page.name).write_text(script(page), encoding="utf-8")
    run(page.name, folder=tmp_path)  # in a process of its own: examples register layers


@pytest.mark.parametrize(
    "arguments",
    [pytest.param(each, id=f"{page.name}-{each[0]}") for page in PAGES for each in commands(page)],
)
def test_commands_parse(arguments, monkeypatch):
    if arguments[0] in cli.COMMANDS:
        monkeypatch.setattr(f"caffe_tools.{arguments[0]}.run", lambda args: 0)
    try:
        status = cli.main(arguments)
    except SystemExit as stop:  # argparse's way out, after --help too
        status = stop.code
    assert status == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def first_column(page):
    cells = re.findall(r"^\| (`[^|]*)\|", read(ROOT / "docs" / page), re.MULTILINE)
    return re.findall(r"`(\w+)`", "".join(cells))


def test_the_table_of_layers_has_each_registered_type_once():
    # Other tests register types of their own in this process.
    registered = run("-c", "import caffe_py; print(*caffe_py.layer_type_list())").split()
    assert sorted(first_column("layers.md")) == registered


def test_the_table_of_commands_has_each_command():
    assert sorted(first_column("commands.md")) == sorted(cli.COMMANDS)


API_ROWS = re.findall(r"^\| `([\w.]+)` \|([^|]*)\|", read(ROOT / "docs/api.md"), re.MULTILINE)


@pytest.mark.parametrize("module, cell", API_ROWS, ids=[module for module, _ in API_ROWS])
def test_each_public_name_imports(module, cell):
    names = re.findall(r"`(\w+)`", cell)
    assert names
    for name in names:
        found = getattr(importlib.import_module(module), name)
        if module.partition(".")[0] == "caffe":
            twin = importlib.import_module(module.replace("caffe", "caffe_py", 1))
            assert getattr(twin, name) is found


def test_the_api_page_has_each_name_that_an_example_imports():
    listed = {module for module, _ in API_ROWS}
    listed |= {f"{module}.{name}" for module, cell in API_ROWS for name in cell.split("`")[1::2]}
    for page in PAGES:
        for module, names in re.findall(
            r"^from (caffe\S*) import (.*)", script(page), re.MULTILINE
        ):
            if not module.endswith("caffe_pb2"):
                for name in names.split(", "):
                    full = f"{module}.{name.split()[0]}"
                    assert {full, full.replace("caffe_py", "caffe", 1)} & listed, page.name

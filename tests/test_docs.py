"""The manual's examples run, its links resolve, and its reference names everything that is public.

A page's blocks run in order, in one namespace and in a folder that holds the demo's files. A block below the comment
`<!-- not run: REASON -->` is only parsed.
"""

import ast
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from widefit.cli import main
from widefit.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\s+)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")
DEMO = ("demo", "--out", "widefit-demo")


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [tuple(shlex.split(line, comments=True)[1:]) for line in lines if line.startswith("widefit ")]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def run():
    """Run a command in the working folder. One that another page has run gets a copy of that result."""
    results = {}

    def run(command):
        if command in results:
            shutil.copytree(results[command], results[command].name, dirs_exist_ok=True)
            return
        assert main(command) == 0, shlex.join(command)
        if "--out" in command and (out := Path(command[command.index("--out") + 1])).is_dir():
            results[command] = out.resolve()

    return run


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(language == "python" or commands(code) for _, language, code in blocks(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(DEMO)
    namespace = {}
    for not_run, language, code in blocks(page):
        if language == "python":
            tree = ast.parse(code)
            if not_run:
                tree.body = [node for node in tree.body if getattr(node, "module", "").startswith("widefit")]
            exec(compile(tree, page.name, "exec"), namespace)
        for command in commands(code) if language == "sh" else []:
            if not_run:
                app.parse_args(command, exit_on_error=False, print_error=False)
            elif command != DEMO:
                run(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("module", ["widefit", "widefit.datasets", "widefit.plot", "widefit.report"])
def test_every_public_name_is_in_the_reference_and_has_a_docstring(module):
    section = prose(ROOT / "docs/api.md").split(f"\n## `{module}`\n")[1].split("\n## ")[0]
    for name in import_module(module).__all__:
        assert re.search(rf"`{name}[`(]", section), name
        assert getattr(import_module(module), name).__doc__, name

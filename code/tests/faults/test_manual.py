"""The manual's commands print what it shows, and its links and a missing extra's remedy work."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import unquote

import pytest
import write_docs
from markdown_it import MarkdownIt
from packaging.requirements import Requirement

from trec_rag.cli.main import invoke
from trec_rag.core import errors

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("reports/*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# What is not run: commands that install, and those that need a key or a server.
SKIPPED = re.compile(r"^(make|source|pip|uv|git) |--(model|judge-model|base-url|index) ")
# A here-document, or else a line with its continuations.
COMMAND = re.compile(r"^.*<<END\n(?:.*\n)*?END$|^(?:.*\\\n)*.+", re.MULTILINE)
# The user's pages but the first, whose files they all work on.
LATER_PAGES = sorted(
    set(ROOT.glob("docs/*.md")) - {ROOT / "docs/architecture.md", ROOT / "docs/getting-started.md"}
)
# What their first examples print depends on the machine, or needs data that is not shipped.
UNREPEATABLE = {"benchmarks", "cache", "commands", "gpus", "installation"}


def tokens(page):
    for token in MarkdownIt("commonmark").enable("table").parse(page.read_text()):
        yield token
        yield from token.children or []


def first_example(page):
    return next(token for token in tokens(page) if token.type == "fence")


def exchanges(console):
    """Each command of a `console` block, with the output that is shown for it."""
    for text in re.split(r"(?m)^\$ ", console)[1:]:
        command = COMMAND.match(text)[0]
        yield command, text.removeprefix(command).strip()


def without_figures(text):
    """Scores differ a little between processors, and times and hashes between runs."""
    return " ".join(re.sub(r"[0-9a-f]{8,}|\d+", "0", text).split())


@pytest.fixture
def follow(capsys, monkeypatch):
    """Does what some of a page's blocks say, in order, and gives what each step printed."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("INDEX_URL", "PYSERINI_API_TOKEN", "OPENROUTER_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def run(command, shown=""):
        if command.startswith("trec-rag "):
            code = invoke(shlex.split(command.replace("\\\n", ""), comments=True)[1:])
            out, err = capsys.readouterr()
        else:
            done = subprocess.run(command, shell=True, capture_output=True, text=True)
            code, out, err = done.returncode, done.stdout, done.stderr
        assert bool(code) == bool(re.search(r"(?m)^(Error:|problem|Still missing)", shown)), err
        for piece in re.split(r"[…\n]", shown):
            assert without_figures(piece) in without_figures(out + err), command
        return out

    def steps(blocks):
        for token in blocks:
            if token.info == "python":
                exec(token.content, {})
                yield "python", capsys.readouterr().out
            elif token.info == "console":
                yield from ((each, run(each, shown)) for each, shown in exchanges(token.content))
            elif token.info == "sh" or (
                token.type == "code_inline" and re.match(r"trec-rag \S+ ", token.content)
            ):
                commands = COMMAND.findall(token.content)
                yield from ((each, run(each)) for each in commands if not SKIPPED.search(each))

    return lambda blocks: dict(steps(blocks))


def printed_by(start, steps):
    return next(out for command, out in steps.items() if command.startswith(start))


def test_the_readmes_examples_run(follow):
    for folder in ("configs", "code/trec_rag/sample"):
        shutil.copytree(ROOT / folder, folder)
    steps = follow(tokens(ROOT / "README.md"))
    assert "heat-pump-costs.html" in printed_by("trec-rag ask", steps)
    assert "cool-roofs" in printed_by("python", steps)
    assert "4 of 4 topics done" in printed_by("trec-rag run", steps)


def test_the_first_day_and_each_later_pages_first_example_go_as_written(follow):
    steps = follow(tokens(ROOT / "docs/getting-started.md"))
    assert "mean of 4 topics" in printed_by("trec-rag run", steps)
    assert "hard_precision" in printed_by("trec-rag eval support", steps)
    assert "Paired over 4 topics" in printed_by("trec-rag eval compare", steps)
    assert Path(printed_by("trec-rag report", steps).strip()).is_file()
    assert "valid run" in printed_by("trec-rag validate", steps)

    shutil.copytree(ROOT / "configs", "configs")
    follow(first_example(page) for page in LATER_PAGES if page.stem not in UNREPEATABLE)


@pytest.mark.parametrize("page", LATER_PAGES, ids=lambda page: page.name)
def test_a_page_opens_with_a_command_and_its_output(page):
    example = first_example(page)
    assert example.info == "console"
    assert any(shown for _, shown in exchanges(example.content))


@pytest.mark.parametrize("name", write_docs.GENERATED)
def test_what_is_made_from_the_code_is_current(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert page == write_docs.renewed(name), "Run `make docs`."


@pytest.mark.parametrize("name", ["configuration.md", "claims.md"])
def test_every_key_has_a_meaning(name):
    assert "|  |\n" not in write_docs.renewed(name)


def test_a_folder_in_place_of_a_file_gets_a_remedy(cli, project):
    assert "Run the experiment" in cli("eval", "support", "run.yaml", code=2).err
    assert "rag_output" in cli("validate", ".", "--topics", "topics.tsv", code=2).err


def anchors(page):
    """As GitHub makes them."""
    parsed = list(tokens(page))
    titles = [parsed[n + 1].content for n, each in enumerate(parsed) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = [token.attrs.get("href") or token.attrs.get("src") for token in tokens(page)]
    assert not [link for link in links if link and ":" not in link and not leads_somewhere(link)]


def test_a_fresh_install_gets_a_tokenizers_that_works():
    """Release 1 has another API. The extras hold it back here, but not in a plain install."""
    (wanted,) = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == "tokenizers")
    assert "1.0.1" not in wanted.specifier


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_a_missing_extra_names_its_packages_and_this_python(extra, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: name == "pip")
    monkeypatch.setattr(sys, "version_info", (3, 12))
    with pytest.raises(errors.InputError) as caught, errors.needs_extra(extra):
        import not_installed  # noqa: F401
    command = shlex.split(str(caught.value).partition("Run: ")[2])
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    declared = {Requirement(each).name for each in PROJECT["optional-dependencies"][extra]}
    assert declared & {Requirement(each).name for each in command[4:]}


def test_the_remedy_fits_the_installation(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    monkeypatch.setattr(shutil, "which", lambda name: name == "uv")
    assert "uv pip install --python" in errors.how_to_install("ray")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "-m ensurepip &&" in errors.how_to_install("ray")
    monkeypatch.setattr(sys, "version_info", (3, 11))
    assert "Python 3.12 or later" in errors.how_to_install("pyserini")

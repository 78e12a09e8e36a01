"""The manual is true: its examples run, its links lead somewhere, and it names every command and flag.

A page's examples run in their order, in a copy of examples/shop with its database. In a `console`
block, each line that starts with `$` and calls `afs` is run, and has to exit with 0 or with the status that its
comment names. `python` blocks share their variables. The Rust blocks are doctests of the root crate.
The examples and flags that a release showed keep working too.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import pytest
from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
RELEASED = REPOSITORY / "tests/stored/manual-0.1.0"
PROGRAM = Path(sys.executable).with_name("afs")

CALLS_AFS = re.compile(r"(?:^|\| )(?:[A-Z_]+=\S+ )*afs (.*?)(?: [|>#].*)?$")
# These reach beyond the test's own server, so only their arguments are checked.
NEEDS_A_SERVICE = re.compile(r"://|host=|PGSERVICE|--model |--fork (tiger|command)|validate-pitr")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page):
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def examples(page):
    """Each command line and block of Python, with its language."""
    for language, text in blocks(page):
        if language == "python":
            yield language, text
        elif language == "console":
            lines = re.findall(r"^\$ (.*)", re.sub(r"\\\n\s*", "", text), re.MULTILINE)
            yield from ((language, line) for line in lines if CALLS_AFS.search(line))


def name(page):
    return page.name


@pytest.fixture(scope="module")
def shop(database, tmp_path_factory):
    """The shop on PostgreSQL, with some traffic and a clone, and a copy of the examples with the shop in DuckDB."""
    folder = shutil.copytree(REPOSITORY / "examples", tmp_path_factory.mktemp("manual") / "examples")
    script = (folder / "shop/schema.sql").read_text() + (folder / "shop/rows.sql").read_text()
    traffic = "".join(file.read_text() for file in folder.glob("shop/queries/*.sql"))
    source = database(f"CREATE EXTENSION pg_stat_statements; {script} {traffic * 20}")
    source.server.create(f"{source.name}_clone", template=source.name)
    with contextlib.closing(duckdb.connect(folder / "shop/shop.duckdb")) as file:
        file.execute(script)
    return source, folder


@pytest.fixture
def source(shop, samples, tmp_path, monkeypatch):
    """Sets up what the examples take for granted, some old records to import included."""
    source, folder = shop
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "examples") / "shop")
    shutil.copytree(samples / "tree", "workers")
    monkeypatch.setenv("DATABASE_URL", source.url)
    monkeypatch.setenv("CLONE_URL", source.server.url(f"{source.name}_clone"))
    # An example that names only a database must not find the developer's own server.
    monkeypatch.setenv("PGHOST", str(source.server.folder))
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}")
    return source


def check_arguments(line):
    """The parser reads the arguments in order, and stops at the first wrong one or at --help."""
    arguments = shlex.split(CALLS_AFS.search(line)[1])
    done = subprocess.run([PROGRAM, *arguments, "--help"], capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stderr}"


def run(line):
    shell = ["bash", "-o", "pipefail", "-c", line]
    done = subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    stated = re.search(r"# .*exits with (\d+)", line)
    assert done.returncode == (int(stated[1]) if stated else 0), f"{line}\n{done.stdout}\n{done.stderr}"


def pages_to_run():
    """Today's pages, and those of the release whose examples have changed since."""
    today = [list(examples(page)) for page in PAGES]
    changed = [page for page in sorted(RELEASED.glob("*.md")) if list(examples(page)) not in today]
    return [page for page in PAGES + changed if any(examples(page))]


@pytest.mark.parametrize("page", pages_to_run(), ids=name)
def test_the_examples_run(page, source):
    variables = {}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), variables)
        elif NEEDS_A_SERVICE.search(text):
            check_arguments(text)
        else:
            run(text)
    indexes = source.psql("SELECT indexname FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1")
    assert indexes.split() == ["customer_pkey", "purchase_pkey"], "the next page needs the shop as it was"


@pytest.mark.parametrize("line", ["afs optimize a.sql --frok tiger", "afs tune --top many", "afs optimise"])
def test_wrong_arguments_are_noticed_without_running(line):
    with pytest.raises(AssertionError, match="error:"):
        check_arguments(line)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_example_escapes_the_tests(page):
    for language, text in blocks(page):
        if language.startswith("rust"):
            assert page.name == "rust.md", "only that page is compiled"
            assert "ignore" not in language
        elif language != "python":
            assert not re.search(r"^afs [a-z]", text, re.MULTILINE), "start it with $, in a console block"
            assert language == "console" or not re.search(r"^\$ afs ", text, re.MULTILINE)


def anchors(page):
    """The names that GitHub gives the headings."""
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each relative link."""
    for token in tokens(page):
        for child in token.children or []:
            if child.type == "link_open" and not (link := urlsplit(child.attrs["href"])).scheme:
                yield (page.parent / link.path).resolve() if link.path else page, link.fragment


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}


def commands(*words):
    """Each command, with the long flags that its help lists."""
    text = subprocess.check_output([PROGRAM, *words, "-h"], text=True)
    yield " ".join(["afs", *words]), set(re.findall(r"^  (?:-\w, |    )(--[a-z-]+)", text, re.MULTILINE))
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for word in re.findall(r"^  (?!help\b)([a-z-]+)", listing, re.MULTILINE):
        yield from commands(*words, word)


def test_the_page_of_commands_agrees_with_the_help():
    text = (REPOSITORY / "docs/commands.md").read_text()
    known = dict(commands())
    assert "--min-speedup" in known["afs blackboard query"]
    assert [command for command in known if f"`{command}" not in text] == []
    assert set(FLAG.findall(text)) == set().union(*known.values())
    assert set((RELEASED / "flags.txt").read_text().split()) <= set(FLAG.findall(text))

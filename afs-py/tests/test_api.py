"""The public Python names and the MCP server's tools, against the listings in `api/`.

A line holds only what cannot grow: a new optional argument is a new line, and a new required one changes its
function's.
"""

import asyncio
import inspect
import os
import sys
from pathlib import Path

import pytest
from conftest import REPOSITORY
from mcp import ClientSession, StdioServerParameters, stdio_client

import afs

# Of the names with underscores, these are what a caller reaches through syntax or another library.
PROTOCOLS = {
    "__init__",
    "__call__",
    "__iter__",
    "__len__",
    "__getitem__",
    "__arrow_c_stream__",
    "_repr_html_",
}


def assert_kept(file, lines):
    kept = set(file.read_text().splitlines()) if file.exists() else set()
    broken, added = sorted(kept - lines), sorted(lines - kept)
    update = os.environ.get("AFS_UPDATE")
    if update == "force" or (update == "1" and not broken):
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in sorted(lines)))
    elif broken or added:
        advice = "nothing was removed or changed. Rewrite the file with AFS_UPDATE=1."
        if broken:
            advice = (
                "each line with a minus was removed or changed, which BREAKS programs that rely on it. Bring it "
                "back. Only if it was never released, or no program can tell, rewrite the file with AFS_UPDATE=force."
            )
        changes = [f"- {line}" for line in broken] + [f"+ {line}" for line in added[:40]]
        pytest.fail("\n".join([f"{file} is out of date: {advice}", *changes]), pytrace=False)


def function_lines(path, function, kind="function", is_method=False):
    arguments = list(inspect.signature(function).parameters.values())[is_method:]
    named = [one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    yield f"{path} {kind}, which requires ({', '.join(one.name for one in named if one.default is one.empty)})"
    for place, one in enumerate(arguments):
        default = "" if one.default is one.empty else f" = {one.default!r}"
        yield {
            one.POSITIONAL_ONLY: f"{path}(#{place + 1}{default})",
            one.POSITIONAL_OR_KEYWORD: f"{path}(#{place + 1} {one.name}{default})",
            one.KEYWORD_ONLY: f"{path}({one.name}{default})",
            one.VAR_POSITIONAL: f"{path}(*)",
            one.VAR_KEYWORD: f"{path}(**)",
        }[one.kind]


def class_lines(path, kind):
    yield f"{path} class"
    own = [base for base in kind.__mro__ if base.__module__.split(".")[0] == "afs"]
    for base in kind.__mro__[1:-1]:
        if base.__module__ in ("builtins", "collections.abc") or base.__name__ in afs.__all__:
            yield f"{path} extends {base.__name__}"
    fields = {name for base in own for name in inspect.get_annotations(base)}
    for name in fields | {name for base in own for name in vars(base)}:
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        member = None if name in fields else inspect.getattr_static(kind, name)
        if isinstance(member, staticmethod | classmethod):
            yield from function_lines(f"{path}.{name}", getattr(kind, name))
        elif not inspect.isfunction(member):
            yield f"{path}.{name}"
        # A protocol is given an `__init__` by `typing`.
        elif member.__module__ != "typing":
            yield from function_lines(f"{path}.{name}", member, "method", is_method=True)


def python_lines():
    for name in afs.__all__:
        path, value = f"afs.{name}", getattr(afs, name)
        if inspect.isclass(value):
            yield from class_lines(path, value)
        elif inspect.isfunction(value):
            yield from function_lines(path, value)
        else:
            yield path


def test_the_listing_of_python_names_is_kept():
    assert {name for name in dir(afs) if not name.startswith("_")} <= set(afs.__all__)
    assert_kept(REPOSITORY / "api/python.txt", set(python_lines()))


def test_the_listing_of_mcp_tools_is_kept(database):
    program = str(Path(sys.executable).with_name("afs"))
    server = StdioServerParameters(command=program, args=["mcp", "--db", database("").url], cwd=Path.cwd())

    async def ask():
        async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return [tool.model_dump(by_alias=True) for tool in (await session.list_tools()).tools]

    lines = set()
    for tool in asyncio.run(ask()):
        name, schema = tool["name"], tool["inputSchema"]
        lines.add(f"{name} requires ({', '.join(sorted(schema.get('required', [])))})")
        lines.update(f"{name}({argument})" for argument in schema.get("properties", {}))
    assert_kept(REPOSITORY / "api/mcp.txt", lines)


def test_an_addition_is_told_from_a_break(tmp_path, monkeypatch):
    def lines(function):
        return set(function_lines("f", function))

    file = tmp_path / "listing.txt"
    monkeypatch.setenv("AFS_UPDATE", "1")
    assert_kept(file, lines(lambda sql, db=None: None))
    assert_kept(file, lines(lambda sql, db=None, *, top=5: None))
    for changed in [
        lambda sql, db=None: None,
        lambda sql, db=None, *, top=6: None,
        lambda text, db=None, *, top=5: None,
        lambda sql, role=None, db=None, *, top=5: None,
        lambda sql, db=None, *, top=5, role: None,
    ]:
        with pytest.raises(pytest.fail.Exception, match="BREAKS"):
            assert_kept(file, lines(changed))
    monkeypatch.delenv("AFS_UPDATE")
    with pytest.raises(pytest.fail.Exception, match="nothing was removed"):
        assert_kept(file, lines(lambda sql, db=None, *, top=5, role=None: None))

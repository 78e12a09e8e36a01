"""mutants.py QUERIES SCHEMA.sql [PER_QUERY [FLAG]...]: how many small changes `afs verify` catches.

The database has the schema and no rows. Each query is also verified against itself in another spelling.
A survivor may be equivalent to its query: they are listed to be read.
"""

import datetime
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sqlglot
from harness import afs, server
from sqlglot import exp

Change = Callable[[Any], object]
COMPARISONS: dict[type, type] = {
    exp.LT: exp.LTE,
    exp.LTE: exp.LT,
    exp.GT: exp.GTE,
    exp.GTE: exp.GT,
    exp.EQ: exp.GTE,
    exp.NEQ: exp.GT,
}
AGGREGATES: dict[type, type] = {exp.Sum: exp.Max, exp.Avg: exp.Sum, exp.Min: exp.Max, exp.Max: exp.Min}


def next_constant(literal: exp.Literal) -> exp.Literal | exp.Neg:
    text = literal.name
    if not literal.is_string:
        return exp.Literal.number(int(text) + 1 if text.isdigit() else round(float(text) + 0.01, 10))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return exp.Literal.string(datetime.date.fromisoformat(text) + datetime.timedelta(days=1))
    return exp.Literal.string(text.replace("%", "", 1) if "%" in text else text[:-1] + "7")


def changes(node: Any) -> Iterator[tuple[str, Change]]:
    """The kinds of mutation that apply to a node, each with a function that makes it in a copy."""
    if type(node) in COMPARISONS:
        yield "comparison", lambda n: n.replace(COMPARISONS[type(n)](this=n.this, expression=n.expression))
    if isinstance(node, exp.Literal) and not node.find_ancestor(exp.DataType):
        yield "constant", lambda n: n.replace(next_constant(n))
    if isinstance(node, exp.Join) and node.args.get("on"):
        yield "join type", lambda n: (n.set("side", None if n.side else "LEFT"), n.set("kind", None))
    if isinstance(node, exp.Exists) or (isinstance(node, exp.In) and node.args.get("query")):
        yield "join type", lambda n: n.replace(exp.not_(n.copy()))
    if isinstance(node, exp.Predicate | exp.Not) and isinstance(
        node.parent, exp.And | exp.Where | exp.Having
    ):
        yield "dropped predicate", lambda n: n.replace(exp.true())
    if isinstance(node, exp.Select) and not node.args.get("group") and not node.find(exp.AggFunc):
        yield "distinct", lambda n: n.set("distinct", None if n.args.get("distinct") else exp.Distinct())
    if isinstance(node, exp.Count) and isinstance(node.this, exp.Distinct):
        yield "distinct", lambda n: n.set("this", n.this.expressions[0])
    elif isinstance(node, exp.Sum | exp.Avg | exp.Count) and not isinstance(node.this, exp.Star):
        yield "distinct", lambda n: n.set("this", exp.Distinct(expressions=[n.this]))
    if type(node) in AGGREGATES:
        yield "aggregate", lambda n: n.replace(AGGREGATES[type(n)](this=n.this))


def mutants(sql: str, count: int) -> list[tuple[str, str, str]]:
    """A seeded choice that takes the kinds in turn. Each is its kind, the place, and its text."""
    tree, chance = sqlglot.parse_one(sql, "postgres"), random.Random(sql)
    found = [(at, *change) for at, node in enumerate(tree.walk()) for change in changes(node)]
    chance.shuffle(found)
    seen: Counter[str] = Counter()
    made = []
    for at, kind, change in found:
        copy = tree.copy()
        node = list(copy.walk())[at]
        place = (node.parent if kind == "constant" and node.parent else node).sql("postgres")
        change(node)
        seen[kind] += 1
        made.append((seen[kind], kind, place, copy.sql("postgres")))
    return [mutant[1:] for mutant in sorted(made, key=lambda mutant: mutant[0])[:count]]


def respelled(sql: str) -> str:
    """The query laid out anew, with a new alias for every table and subquery."""
    tree = sqlglot.parse_one(sql, "postgres")
    for column in tree.find_all(exp.Column):
        if column.table:
            column.set("table", exp.to_identifier(f"renamed_{column.table}"))
    for source in list(tree.find_all(exp.Table, exp.Subquery)):
        if isinstance(source, exp.Table) or source.alias:
            alias = source.args.get("alias") or exp.TableAlias()
            alias.set("this", exp.to_identifier(f"renamed_{source.alias_or_name}"))
            source.set("alias", alias)
    return tree.sql("postgres", pretty=True)


def main(queries: Path, schema: Path, per_query: int, flags: list[str]) -> None:
    made: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    selves: Counter[str] = Counter()
    with server() as postgres, tempfile.TemporaryDirectory() as folder:
        postgres.create("mutants", schema.read_text())

        def verify(query: Path, sql: str) -> Any:
            rewrite = Path(folder) / "rewrite.sql"
            rewrite.write_text(sql)
            database = postgres.url("mutants")
            return afs("verify", query.resolve(), rewrite, "--db", database, *flags, statuses=(0, 3, 4))

        for query in sorted(queries.glob("*.sql")):
            result = verify(query, respelled(query.read_text()))
            selves[result["verdict"]] += 1
            print(f"{query.stem} itself: {result['verdict']}: {result['reason']}", flush=True)
            for kind, place, sql in mutants(query.read_text(), per_query):
                result = verify(query, sql)
                if result["search"] is None:
                    continue  # It does not compile, or it has other columns: too easy to count.
                made[kind] += 1
                caught[kind] += result["verdict"] == "different"
                if result["verdict"] != "different":
                    print(f"{query.stem} survivor ({result['verdict']}): {kind}: {place[:100]}", flush=True)
    for kind in sorted(made):
        print(f"{kind:18} {caught[kind]:4} of {made[kind]}")
    print(f"{'all':18} {caught.total():4} of {made.total()}; against themselves: {dict(selves)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 10, sys.argv[4:])

"""Runs a lettings agency, has each kind of schema change tried on a fork, and prints the estimates' errors."""

import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from harness import afs, server

SCHEMA = """
CREATE EXTENSION pg_stat_statements;
CREATE TABLE town (id int PRIMARY KEY, name text NOT NULL, region text NOT NULL, notes text NOT NULL);
CREATE TABLE flat (id int PRIMARY KEY, town_id int NOT NULL REFERENCES town, rent int NOT NULL, address text NOT NULL);
CREATE TABLE lease (id int PRIMARY KEY, terms jsonb NOT NULL);
CREATE TABLE reading (id int PRIMARY KEY, taken date NOT NULL, doc jsonb NOT NULL);
CREATE TABLE tenant (id int PRIMARY KEY, name text NOT NULL, phone text, employer text, pet text, car text,
    joined timestamptz NOT NULL);
CREATE TABLE owner (id int PRIMARY KEY, name text NOT NULL, share int NOT NULL, notes text NOT NULL);
CREATE TABLE account (id int PRIMARY KEY, owner_id int NOT NULL REFERENCES owner, iban text NOT NULL);
CREATE INDEX ON account (owner_id);
INSERT INTO town SELECT n, 'Town ' || n, 'Region ' || n % 12, repeat(md5(n::text), 6) FROM generate_series(1, 2000) n;
INSERT INTO flat SELECT n, n * 7 % 2000 + 1, 400 + n % 900, md5(n::text) FROM generate_series(1, 100000) n;
INSERT INTO lease SELECT n, jsonb_build_object('reads', 0, 'text',
    (SELECT string_agg('Clause ' || md5(n || '-' || c) || ' binds both parties to the lease.', ' ')
     FROM generate_series(1, 300) c)) FROM generate_series(1, 1000) n;
INSERT INTO reading SELECT n, date '2024-01-01' + n % 365,
    jsonb_build_object('kwh', n % 97, 'meter', 'm' || n % 50, 'raw', md5(n::text)) FROM generate_series(1, 60000) n;
INSERT INTO tenant SELECT n, 'Tenant ' || n, '555-' || n, nullif('Firm ' || n % 9, 'Firm 0'), nullif(n % 2, 0)::text,
    NULL, now() - n * interval '10 minutes' FROM generate_series(1, 40000) n;
INSERT INTO owner SELECT n, 'Owner ' || n, n % 100, md5(n::text) FROM generate_series(1, 20000) n;
INSERT INTO account SELECT n, n % 20000 + 1, md5(n::text) FROM generate_series(1, 60000) n;
VACUUM ANALYZE;
SELECT pg_stat_statements_reset();
"""
JOIN = "FROM flat f JOIN town t ON t.id = f.town_id"
# Each statement's calls and text. A number takes the place of %s.
STATEMENTS = {
    "rents": (60, f"SELECT t.region, avg(f.rent) {JOIN} GROUP BY 1"),
    "flats": (60, f"SELECT f.address, t.region {JOIN} WHERE t.name = 'Town %s'"),
    "raise": (20, "UPDATE flat SET rent = rent + 1 WHERE id = %s"),
    "read": (150, "UPDATE lease SET terms = jsonb_set(terms, '{reads}', '1') WHERE id = %s"),
    "power": (20, "SELECT doc ->> 'meter', sum((doc ->> 'kwh')::numeric) FROM reading GROUP BY 1"),
    "tenant": (60, "SELECT * FROM tenant WHERE id = %s"),
    "move": (10, "UPDATE tenant SET phone = '1', employer = 'x', car = 'y' WHERE id = %s"),
    "owner": (40, "SELECT o.*, a.* FROM owner o JOIN account a ON a.owner_id = o.id WHERE o.id = %s"),
    "shares": (20, "SELECT share, count(*) FROM owner GROUP BY share"),
}
# How the application would use each change. The names are those that its script makes.
REWRITTEN = json.loads((Path(__file__).parent / "estimates.json").read_text())


def rewritten(result: Any) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for change in result["recommendations"] + result["rejected"]:
        cost = change["cost_analysis"]
        for start, sql in REWRITTEN.get(cost["change"]["type"], {}).items():
            for query in cost["performance_impact"]["affected_query_details"]:
                if query["sql_preview"].startswith(start):
                    found[cost["change_id"]][query["query_id"]] = sql
    return found


def error(figures: list[Any]) -> str:
    errors = [one["error_percentage"] for one in figures if one and one["error_percentage"] is not None]
    return f"{statistics.median(errors):+.0f}%" if errors else ""


def main() -> None:
    with (
        server(shared_preload_libraries="pg_stat_statements") as postgres,
        tempfile.NamedTemporaryFile("w") as texts,
    ):
        postgres.create("lettings", SCHEMA)
        calls = [sql.replace("%s", str(n + 1)) for count, sql in STATEMENTS.values() for n in range(count)]
        postgres.psql("lettings", ";\n".join(calls))
        command = [
            "recommend",
            "--db",
            postgres.url("lettings"),
            "--snapshot-duration-hours",
            "1",
            "--no-limits",
            "--all",
        ]
        json.dump(rewritten(afs(*command)), texts)
        texts.flush()
        result = afs(*command, "--measure", "--rewritten", texts.name)
    kinds = defaultdict(list)
    for change in result["recommendations"] + result["rejected"]:
        kinds[change["cost_analysis"]["change"]["type"]].append(change["measured"])
    print(
        "| Change | Tried | Storage | Build time | Statements' time after | Time saved a day |\n"
        + "|---" * 6
        + "|"
    )
    for kind, changes in sorted(kinds.items()):
        columns = [
            [change["storage_mb"] for change in changes],
            [change["build_time_ms"] for change in changes],
            [query["after_ms"] for change in changes for query in change["queries"]],
            [change["net_time_ms_per_day"] for change in changes],
        ]
        print("|", " | ".join([f"`{kind}`", str(len(changes)), *map(error, columns)]), "|")
    for kind, changes in kinds.items():
        reasons = [change["error"] for change in changes] + [
            q["skipped"] for c in changes for q in c["queries"]
        ]
        for reason in filter(None, reasons):
            print(f"{kind}: {reason}")


if __name__ == "__main__":
    main()

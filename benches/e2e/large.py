"""On a table of several gigabytes, whether a large index beats a free rewrite that gains far less."""

import json

from harness import afs, server

TABLE = """
CREATE UNLOGGED TABLE scan AS
SELECT g * 7919 % 11000027 AS parcel, (g % 900)::int AS grams, repeat('x', 200) AS label
FROM generate_series(1::bigint, 11000000) g;
VACUUM (FREEZE, ANALYZE) scan;
"""
PARCELS = (11, 2222, 333333)
QUERY = "SELECT " + ", ".join(f"(SELECT sum(grams) FROM scan WHERE parcel = {n}) AS p{n}" for n in PARCELS)
SUMS = ", ".join(f"sum(grams) FILTER (WHERE parcel = {n}) AS p{n}" for n in PARCELS)
IDEAS = {
    "rewrite": {"query": f"SELECT {SUMS} FROM scan WHERE parcel IN {PARCELS}"},
    "index": {"setup": ["CREATE INDEX ON scan (parcel)"]},
}


def main() -> None:
    with server(max_parallel_workers_per_gather="0", jit="off") as postgres:
        postgres.create("source", TABLE)
        print("table:", postgres.psql("source", "SELECT pg_size_pretty(pg_table_size('scan'))"))
        (postgres.folder / "query.sql").write_text(QUERY)
        arguments = ["--db", postgres.url("source"), "--kinds", "none", "--time-budget", "5m"]
        for name, idea in IDEAS.items():
            (postgres.folder / name).write_text(json.dumps(idea))
            arguments += ["--proposal", str(postgres.folder / name)]
        result = afs("optimize", postgres.folder / "query.sql", *arguments)
    for trial in result["proposals"]:
        megabytes = trial["storage"]["bytes"] / 2**20
        print(f"{trial['proposer']:8} {trial['speedup']:8.1f}x {megabytes:5.0f} MB  {trial['verdict']}")
    print(result["rationale"])


if __name__ == "__main__":
    main()

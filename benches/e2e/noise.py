"""How often a change that does nothing wins, and one that saves 30% does not, while every core is busy."""

import json

from harness import Server, afs, busy_machine, server

# Both changes are settings, so both are really timed. Three tenths of the query's work hang on the second.
QUERY = """
SELECT max(length(md5(g::text)))
FROM generate_series(1, CASE current_setting('geqo_threshold') WHEN '7' THEN 14000 ELSE 20000 END) g
"""
NOTHING = {"cursor_tuple_fraction": "0.2"}
THIRTY_PERCENT = {"geqo_threshold": "7"}


def wins(postgres: Server, settings: dict[str, str], runs: int) -> int:
    query, proposal = postgres.folder / "query.sql", postgres.folder / "proposal.json"
    query.write_text(QUERY)
    proposal.write_text(json.dumps({"settings": settings}))
    arguments = ["--db", postgres.url("source"), "--kinds", "none", "--proposal", str(proposal)]
    results = [afs("optimize", query, *arguments) for _ in range(runs)]
    if not all(result["proposals"][0]["measurement"] for result in results):
        raise RuntimeError(f"not timed: {results[0]['proposals'][0]['detail']}")
    return sum(result["winner"] is not None for result in results)


def main() -> None:
    with server() as postgres, busy_machine():
        postgres.create("source")
        print(f"no change won {wins(postgres, NOTHING, 200)} of 200 runs", flush=True)
        print(f"a 30% gain won {wins(postgres, THIRTY_PERCENT, 20)} of 20 runs")


if __name__ == "__main__":
    main()

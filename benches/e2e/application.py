"""Runs a help desk that talks as an ORM does, tunes it from pg_stat_statements alone, and replays it."""

import random
import time
from typing import Any

import psycopg
from harness import Server, afs, server

REQUESTS = 300
ROUNDS = 3
SCHEMA = """
CREATE EXTENSION pg_stat_statements;
CREATE TABLE desk_user (id serial PRIMARY KEY, email varchar(80) NOT NULL UNIQUE, prefs jsonb NOT NULL,
    seen_at timestamptz NOT NULL);
CREATE TABLE desk_ticket (id serial PRIMARY KEY,
    owner_id int NOT NULL REFERENCES desk_user DEFERRABLE INITIALLY DEFERRED,
    status varchar(12) NOT NULL, subject text NOT NULL, created_at timestamptz NOT NULL, views int NOT NULL);
CREATE TABLE desk_note (id serial PRIMARY KEY,
    ticket_id int NOT NULL REFERENCES desk_ticket DEFERRABLE INITIALLY DEFERRED,
    body text NOT NULL, created_at timestamptz NOT NULL);
INSERT INTO desk_user (email, prefs, seen_at) SELECT 'user' || n || '@example.org',
    jsonb_build_object('token', md5(n::text), 'theme', 'dark'), now() FROM generate_series(1, 20000) n;
INSERT INTO desk_ticket (owner_id, status, subject, created_at, views) SELECT n::int8 * 7919 % 20000 + 1,
    CASE WHEN n % 100 = 0 THEN 'open' ELSE 'closed' END, 'About ' || md5(n::text),
    now() - (80000 - n) * interval '5 minutes', 0 FROM generate_series(1, 80000) n;
INSERT INTO desk_note (ticket_id, body, created_at) SELECT n::int8 * 104729 % 80000 + 1, md5(n::text), now()
    FROM generate_series(1, 160000) n;
VACUUM ANALYZE;
"""
USER = 'SELECT "desk_user"."id", "desk_user"."email", "desk_user"."prefs" FROM "desk_user"'
TICKET = 'SELECT "desk_ticket"."id", "desk_ticket"."status", "desk_ticket"."subject" FROM "desk_ticket"'
NOTE = 'SELECT "desk_note"."id", "desk_note"."ticket_id", "desk_note"."body" FROM "desk_note"'


def request(db: psycopg.Connection[Any], rng: random.Random) -> None:
    def ask(sql: str, *values: object) -> list[Any]:
        cursor = db.execute(sql.encode(), values)
        return cursor.fetchall() if cursor.description else []

    user, dice = rng.randint(1, 20000), rng.random()
    ask(f'{USER} WHERE UPPER("desk_user"."email"::text) = UPPER(%s) LIMIT 21', f"User{user}@example.org")
    mine = ask(f'{TICKET} WHERE "desk_ticket"."owner_id" = %s ORDER BY "created_at" DESC LIMIT 20', user)
    ids = [row[0] for row in mine[: rng.randint(1, 5)]]
    ask(f'{NOTE} WHERE "desk_note"."ticket_id" IN ({", ".join(["%s"] * len(ids))})', *ids)
    with db.transaction(), db.transaction():
        ask('UPDATE "desk_ticket" SET "views" = ("desk_ticket"."views" + %s) WHERE "id" = %s', 1, ids[0])
        ask('UPDATE "desk_user" SET "seen_at" = now() WHERE "desk_user"."id" = %s', user)
    if dice < 0.3:
        ask(
            'INSERT INTO "desk_note" ("ticket_id", "body", "created_at") VALUES (%s, %s, now())',
            ids[0],
            "Hello",
        )
        ask('SELECT COUNT(*) AS "__count" FROM "desk_ticket" WHERE "desk_ticket"."status" = %s', "open")
    elif dice < 0.5:
        ask(f'{USER} WHERE ("desk_user"."prefs" ->> %s) = %s LIMIT 21', "token", f"{user:032x}")
        ask('SELECT 1 AS "a" FROM "desk_note" WHERE "desk_note"."ticket_id" = %s LIMIT 1', ids[0])
    elif dice < 0.6:
        days = "SELECT DATE_TRUNC('day', created_at) AS day, COUNT(id) FROM desk_ticket"
        ask(f"{days} WHERE created_at >= now() - interval '7 days' GROUP BY 1 ORDER BY 1")
    elif dice < 0.65:
        with db.transaction():
            cursor = f"_cursor_{rng.getrandbits(32)}"
            ask(f'DECLARE "{cursor}" NO SCROLL CURSOR FOR {TICKET} WHERE "desk_ticket"."status" = %s', "open")
            while ask(f'FETCH FORWARD 500 FROM "{cursor}"'):
                pass
    elif dice < 0.7:
        columns = '("owner_id", "status", "subject", "created_at", "views")'
        new = f'INSERT INTO "desk_ticket" {columns} VALUES (%s, %s, %s, now(), %s) RETURNING "id"'
        ask(
            'DELETE FROM "desk_ticket" WHERE "desk_ticket"."id" IN (%s)',
            ask(new, user, "open", "Oops", 0)[0][0],
        )


def play(postgres: Server, database: str, seed: int) -> float:
    with psycopg.connect(postgres.url(database), autocommit=True, cursor_factory=psycopg.ClientCursor) as db:
        rng, started = random.Random(seed), time.perf_counter()
        for _ in range(REQUESTS):
            request(db, rng)
        return time.perf_counter() - started


def main() -> None:
    with server(shared_preload_libraries="pg_stat_statements") as postgres:
        postgres.create("desk", SCHEMA + "SELECT pg_stat_statements_reset();")
        play(postgres, "desk", 0)
        result = afs("tune", "--db", postgres.url("desk"), "--time-budget", "90s")
        postgres.create("tuned", ";\n".join(result["setup"]), template="desk")
        rounds = [[play(postgres, name, seed) for name in ("desk", "tuned")] for seed in range(1, ROUNDS + 1)]
    before, after = (min(times) for times in zip(*rounds, strict=True))
    for statement in result["statements"]:
        print(statement["status"], statement["speedup"] or statement["reason"], statement["statement"]["sql"])
    print("\n".join(result["setup"]))
    print(f"Measured: {result['measured_share']:.1%} of the recorded time")
    print(f"Reported: {result['setup_speedup']:.1f}x in the statements' total time")
    print(f"Replayed: {before:.2f} s before and {after:.2f} s after, {before / after:.1f}x")


if __name__ == "__main__":
    main()

"""Connections and statements as psycopg, SQLAlchemy and Django hold them."""

import asyncio
import datetime
import enum
import subprocess
import sys
import textwrap

import psycopg
import pytest
import sqlalchemy as sa
from psycopg import sql
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import create_async_engine

import afs

SETUP = """
CREATE TYPE state AS ENUM ('open', 'paid');
CREATE TABLE bill (id int PRIMARY KEY, payer int, state state, note text, extra jsonb, at timestamptz);
INSERT INTO bill SELECT n, n % 50, 'open', '50% o''' || n, '{"a": 1}', '2026-01-01' FROM generate_series(1, 500) n;
CREATE SCHEMA north;
CREATE TABLE north.only_here AS SELECT 1 AS id;
ANALYZE;
"""
State = enum.Enum("State", ["open", "paid"])
BILL = sa.table(
    "bill",
    sa.column("id", sa.Integer),
    sa.column("payer", sa.Integer),
    sa.column("state", sa.Enum(State)),
    sa.column("note", sa.Text),
    sa.column("extra", postgresql.JSONB),
    sa.column("at", sa.DateTime(timezone=True)),
)
QUICK = {"kinds": "none", "blackboard": False}


@pytest.fixture(scope="module")
def shop(database):
    return database(SETUP)


def engine_of(shop, **options):
    place = {"database": shop.name, "username": "postgres", "query": {"host": str(shop.server.folder)}}
    return sa.create_engine(sa.URL.create("postgresql+psycopg", **place), poolclass=sa.NullPool, **options)


def test_a_connection_brings_what_its_session_has_set_and_is_left_as_it_was(shop):
    with psycopg.connect(shop.url, row_factory=dict_row) as connection:
        connection.execute("SET search_path = north")
        connection.commit()
        result = afs.optimize("SELECT id FROM only_here", connection, estimate_only=True)
        assert result.application.settings == {"search_path": "north"}
        assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    with pytest.raises(afs.InputError, match="closed"):
        afs.list_forks(connection)


def test_an_engine_its_url_and_its_sessions_name_the_database(shop):
    engine = engine_of(shop, connect_args={"options": "-csearch_path=north"})
    with engine.connect() as connection, orm.Session(engine) as session:
        for db in [engine, connection, session]:
            assert afs.optimize("SELECT id FROM only_here", db, estimate_only=True).database.name == shop.name
    assert afs.optimize("SELECT id FROM bill", engine.url, estimate_only=True).database.name == shop.name
    with pytest.raises(afs.InputError, match="sqlite"):
        afs.optimize("SELECT 1", sa.create_engine("sqlite://"))


@pytest.mark.parametrize(
    ("statement", "params"),
    [
        (
            sa.select(BILL.c.id).where(
                BILL.c.payer.in_([7, 8]),
                BILL.c.state == State.open,
                BILL.c.note.startswith("50% o'"),
                BILL.c.extra.contains({"a": 1}),
                BILL.c.at < datetime.datetime(2027, 1, 1, tzinfo=datetime.timezone.utc),
            ),
            None,
        ),
        (sa.text("SELECT id FROM bill WHERE payer IN (:a, :a + 1) AND note LIKE '5%'"), {"a": 7}),
        (sa.text("SELECT id FROM bill WHERE payer IN (:a, :b)").bindparams(a=7, b=8), None),
        (sql.SQL("SELECT id FROM {} WHERE payer IN (%s, {})").format(sql.Identifier("bill"), 8), [7]),
        ("SELECT id FROM bill WHERE payer = ANY (%(all)s) AND note LIKE '5%%'", {"all": [7, 8]}),
    ],
)
def test_a_statement_comes_with_its_values(shop, statement, params):
    result = afs.optimize(statement, shop.url, params=params, **QUICK)
    assert result.statement.params
    assert result.baseline.rows == 20


def test_statements_with_other_values_are_not_the_same(shop):
    first, second = (sa.select(BILL.c.id).where(BILL.c.payer == payer) for payer in [7, 8])
    assert afs.fingerprint(first) == afs.fingerprint("select bill.id from bill where bill.payer = 1")
    assert not afs.verify(first, second, shop.url)
    assert afs.verify(first, "SELECT id FROM bill WHERE $1 = payer", shop.url, databases=50)
    tuning = afs.tune({"mine": first}, shop.url, **QUICK)
    assert (tuning.statements[0].id, tuning.statements[0].statement.params) == ("mine", ["7"])


@pytest.mark.parametrize("params", [None, [7, 7], {"a": 7, "b": 7}])
def test_two_statements_share_their_placeholders_by_name(shop, params):
    def verify(rewrite):
        original = sa.text("SELECT id FROM bill WHERE payer = :a AND id > :b")
        return afs.verify(original, rewrite, shop.url, params=params, databases=100).verdict

    assert verify(sa.text("SELECT id FROM bill WHERE payer = :b AND id > :a")) == "different"
    assert verify("SELECT id FROM bill WHERE id > :b AND payer = :a") == "tested"


def test_a_value_keeps_its_type(shop):
    noon = {"x": datetime.datetime(2026, 1, 1, 12)}
    whole, cut = (sql.SQL(f"SELECT id FROM bill WHERE at::date < %(x)s{cast}") for cast in ["", "::date"])
    assert not afs.verify(whole, cut, shop.url, params=noon)
    counted = sa.func.sum(sa.case((BILL.c.payer > 2.5, 1), else_=0))
    assert afs.optimize(sa.select(counted).where(BILL.c.id < 10**10), shop.url, **QUICK).baseline.rows == 1


def test_the_tenants_schema_is_the_one_that_is_tried(shop):
    async def through_a_connection():
        async with await psycopg.AsyncConnection.connect(shop.url) as connection:
            await connection.execute("SET search_path = north")
            return await afs.aio.optimize("SELECT id FROM only_here", connection, estimate_only=True)

    engine = engine_of(shop).execution_options(schema_translate_map={None: "north"})
    table = sa.Table("only_here", sa.MetaData(), sa.Column("id", sa.Integer))
    for result in [
        asyncio.run(through_a_connection()),
        afs.optimize(sa.select(table), engine, estimate_only=True),
    ]:
        assert list(result.table_digests) == ["north.only_here"]


def test_an_asynchronous_engine_brings_its_connect_args(shop):
    engine = create_async_engine(engine_of(shop).url, connect_args={"options": "-csearch_path=north"})

    async def use():
        async with engine.connect() as connection:
            with pytest.raises(afs.InputError, match="give its engine"):
                await afs.aio.list_forks(connection)
        result = await afs.aio.optimize("SELECT id FROM only_here", engine, estimate_only=True)
        await engine.dispose()
        return result

    assert list(asyncio.run(use()).table_digests) == ["north.only_here"]


def test_the_tenant_that_a_policy_reads_comes_along_and_no_other_custom_setting(database):
    office = database("""
        CREATE ROLE tenant_clerk;
        CREATE TABLE memo AS SELECT n AS id, (n % 10)::text AS tenant, 'a' AS desk FROM generate_series(1, 100) n;
        CREATE FUNCTION desk() RETURNS text STABLE LANGUAGE sql AS $$SELECT current_setting('app.desk', true)$$;
        CREATE POLICY own ON memo USING (tenant = current_setting('app.tenant', true) AND desk = desk());
        ALTER TABLE memo ENABLE ROW LEVEL SECURITY;
        GRANT SELECT ON memo TO tenant_clerk;
    """)
    with psycopg.connect(office.url) as connection:
        connection.execute(
            "SET ROLE tenant_clerk; SET app.tenant = '7'; SET app.desk = 'a'; SET app.key = 'secret'"
        )
        result = afs.optimize("SELECT id FROM memo", connection, **QUICK)
        connection.execute("SET app.tenant = 'northwind'")
        assert "northwind" not in afs.snapshot("SELECT id FROM memo", connection).to_json()
    assert result.application == {"role": "tenant_clerk", "settings": {"app.desk": "a", "app.tenant": "7"}}
    assert result.baseline.rows == 10


def test_a_queryset_runs_on_its_own_database_and_is_never_evaluated(shop):
    script = f"""
        import datetime, django, afs
        from django.conf import settings
        place = {{"NAME": "{shop.name}", "HOST": "{shop.server.folder}", "USER": "postgres"}}
        settings.configure(DATABASES={{"default": {{"ENGINE": "django.db.backends.postgresql", **place}}}})
        django.setup()
        from django.db import connection, models

        class Bill(models.Model):
            payer, note, extra, at = models.IntegerField(), models.TextField(), models.JSONField(), models.DateTimeField()

            class Meta:
                app_label, db_table = "shop", "bill"

        soon = datetime.datetime(2027, 1, 1, tzinfo=datetime.timezone.utc)
        bills = Bill.objects.filter(payer__in=[7, -8], note__startswith="50% o'", extra__contains={{"a": 1}}, at__lt=soon)
        result = afs.optimize(bills, kinds="none")
        tuning = afs.tune(bills, connection, kinds="none")
        half = bills.annotate(half=models.F("payer") / 2).values("half").annotate(n=models.Count("id")).order_by(models.F("payer") / 2)
        assert afs.optimize(half, kinds="none").baseline.rows == 1
        assert "50" not in result.statement.sql + tuning.statements[0].statement.sql
        print(result.baseline.rows, len(tuning.statements), bills._result_cache, len(bills))
    """
    ran = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert ran.stdout == "10 1 None 10\n", ran.stderr


def test_none_of_them_is_imported_with_afs():
    script = "import sys, afs; print({'django', 'psycopg', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

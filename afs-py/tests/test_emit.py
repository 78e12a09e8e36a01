"""Each kind of migration, run forwards and backwards in its own framework."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import harness
import pytest

import afs

SCHEMA = """
CREATE TABLE shop_ride (id bigint PRIMARY KEY, dock_id bigint, minutes int, note text, tags jsonb);
INSERT INTO shop_ride SELECT n, n % 5000, n % 90, 'note ' || n, '{}' FROM generate_series(1, 100000) n;
CREATE TABLE event (at int) PARTITION BY RANGE (at);
CREATE TABLE event_all PARTITION OF event DEFAULT;
ANALYZE;
"""
# The literal holds what each language or library would otherwise read as its own syntax.
SETUP = [
    "CREATE INDEX ON shop_ride (dock_id, minutes DESC) INCLUDE (note)",
    r"""CREATE INDEX odd ON shop_ride (lower(note)) WHERE note <> '50% :off #{x} "y" \n %(z)s'""",
    "CREATE INDEX ON shop_ride USING gin (tags jsonb_path_ops)",
    "CREATE STATISTICS ON dock_id, minutes FROM shop_ride",
    "CREATE INDEX ON event (at)",
]
STATE = """
SELECT regexp_replace(indexdef, 'INDEX \\S+', '') FROM pg_indexes WHERE tablename ~ '^(shop|event)' ORDER BY 1;
SELECT count(*) FROM pg_statistic_ext;
SELECT count(*) FROM pg_index WHERE NOT indisvalid;
"""


@pytest.fixture(scope="module")
def advice(database, tmp_path_factory):
    """A result, and the state of a database before and after its setup."""
    shop = database(SCHEMA)
    result = afs.optimize(
        "SELECT note FROM shop_ride WHERE dock_id = 7 ORDER BY minutes DESC",
        db=shop.url,
        kinds="none",
        proposals=[{"setup": SETUP}],
        weights="1,0,0,0",
        state_dir=tmp_path_factory.mktemp("state"),
    )
    assert result.winner, result.rationale
    before = shop.psql(STATE)
    shop.psql(";\n".join(result.winner.setup))
    return result, shop, before, shop.psql(STATE)


@pytest.fixture
def migrate(advice, database):
    """Emits from the database that already has the advice, and checks a fresh one after each direction."""
    result, applied, before, after = advice
    shop = database(SCHEMA)
    environment = os.environ | {
        "PGHOST": str(shop.server.folder),
        "PGUSER": "postgres",
        "PGDATABASE": shop.name,
    }

    class Migrate:
        def emit(self, framework, after=None):
            return afs.emit(result, framework, db=applied.url, after=after)

        def run(self, *command):
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        def forwards(self, *command):
            self.run(*command)
            assert shop.psql(STATE) == after

        def backwards(self, *command):
            self.run(*command)
            assert shop.psql(STATE) == before

    return Migrate()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def declarations(text, table):
    return "".join(re.findall(rf"for public\.{table}\b.*\n# +(.*\n)", text))


def test_sql(migrate):
    migration = migrate.emit("sql")
    assert migration.outside_transaction
    undo = re.sub(r"(?m)^-- ", "", migration.text.split("-- Undo:")[1])
    write({"up.sql": migration.text, "down.sql": undo})
    psql = [harness.program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-f"]
    migrate.forwards(*psql, "up.sql")
    migrate.backwards(*psql, "down.sql")


def test_django(migrate):
    models = """
from django.contrib.postgres import indexes as postgres
from django.db import models
class Dock(models.Model):
    pass
class Ride(models.Model):
    dock = models.ForeignKey(Dock, models.CASCADE)
    minutes, note, tags = models.IntegerField(), models.TextField(), models.JSONField()
    class Meta:
        indexes = [INDEXES]
"""
    settings = """
import os
INSTALLED_APPS = ["django.contrib.postgres", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
"""
    write({"config.py": settings, "shop/__init__.py": "", "shop/models.py": models.replace("INDEXES", "")})

    def django(*arguments):
        return [sys.executable, "-B", "-m", "django", *arguments, "--settings=config"]

    migrate.run(*django("makemigrations", "shop"))
    migrate.run(*django("migrate", "--fake"))
    text = migrate.emit("django", after="shop.0001_initial").text
    write({"shop/migrations/0002_speed_up.py": text})
    migrate.forwards(*django("migrate"))

    declared = re.sub(r"(?m)^( +)# (?!.*\"event\")", r"\1", text)
    indexes = declarations(text, "shop_ride")
    write(
        {"shop/migrations/0002_speed_up.py": declared, "shop/models.py": models.replace("INDEXES", indexes)}
    )
    migrate.run(*django("makemigrations", "--check"))
    migrate.backwards(*django("migrate", "shop", "0001"))


def test_alembic(migrate):
    text = migrate.emit("alembic").text
    environment = f"""
import sqlalchemy as sa
from alembic import context
from sqlalchemy.dialects.postgresql import JSONB
metadata = sa.MetaData()
sa.Table("shop_ride", metadata, sa.Column("id", sa.BigInteger, primary_key=True), sa.Column("dock_id", sa.BigInteger),
         sa.Column("minutes", sa.Integer), sa.Column("note", sa.Text), sa.Column("tags", JSONB),
         {declarations(text, "shop_ride")})
with sa.create_engine("postgresql+psycopg://").connect() as connection:
    context.configure(connection, target_metadata=metadata,
                      include_name=lambda name, kind, _: kind != "table" or name == "shop_ride")
    with context.begin_transaction():
        context.run_migrations()
"""
    write(
        {
            "alembic.ini": "[alembic]\nscript_location = db",
            "db/env.py": environment,
            "db/versions/up.py": text,
        }
    )
    alembic = [sys.executable, "-m", "alembic"]
    migrate.forwards(*alembic, "upgrade", "head")
    migrate.run(*alembic, "check")
    migrate.backwards(*alembic, "downgrade", "base")


def test_rails(migrate):
    migration = migrate.emit("rails")
    runner = """
require "logger"
require "active_record"
ActiveSupport::Inflector.inflections { |inflect| %w[SHOP RIDE UP AFS].each { |word| inflect.acronym(word) } }
ActiveRecord::Base.establish_connection(adapter: "postgresql", database: ENV["PGDATABASE"])
legacy = ActiveRecord::VERSION::MAJOR < 7 ? [ActiveRecord::SchemaMigration] : []
ActiveRecord::MigrationContext.new("migrate", *legacy).public_send(ARGV[0])
"""
    write({"run.rb": runner, f"migrate/20250101000000_{migration.file_name}": migration.text})
    migrate.forwards("ruby", "run.rb", "migrate")
    migrate.backwards("ruby", "run.rb", "rollback")


def test_the_command_prints_the_migration_and_changes_nothing(advice, database, command):
    result, _, before, _ = advice
    shop = database(SCHEMA)
    done = command("apply", result.saved_to, "--db", shop.url, "--yes", "--emit", "rails")
    assert done.stdout == afs.emit(result, "rails", db=shop.url).text
    assert shop.psql(STATE) == before


def test_an_edited_result_is_refused_with_or_without_a_database(advice):
    result, applied, _, _ = advice
    edited = copy.deepcopy(dict(result))
    winner = edited["winner"]
    winner["changes"], winner["setup"], winner["undo"] = (
        winner["changes"][:1],
        winner["setup"][:1],
        winner["undo"][-1:],
    )
    assert "CREATE INDEX CONCURRENTLY" in afs.emit(edited, "sql").text

    winner["changes"][0]["predicate"] = "true; DROP TABLE shop_ride"
    winner["setup"][0] += " WHERE true; DROP TABLE shop_ride"
    with pytest.raises(afs.RefusedError):
        afs.emit(edited, "sql", db=applied.url)
    with pytest.raises(afs.InputError, match="checked against a database"):
        afs.emit(edited, "sql")

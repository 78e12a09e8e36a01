"""Reports of real runs, on a table with a hostile name whose rows are all marked, read in a real browser."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import afs

REPOSITORY = Path(__file__).parents[2]
NAME = "</script><img src=x onerror=alert(1)>"
COLUMN = "``` | *a* [b](c) \x1b[2J\x9b"
# Every value in the table starts with one of these, and so does every value in the log.
PLANTED = re.compile(r"zq[a-z]|7351\d\d", re.IGNORECASE)
WRITTEN = re.compile(r"mine|4242")
SETUP = f"""
    CREATE TABLE "{NAME}" AS SELECT 7351000000 + n AS id, 'Zqmail' || n % 20000 AS mail, 'zqnote' AS note,
        CASE WHEN n % 500 = 0 THEN 'zqrare' ELSE 'zqusual' END AS state, n % 9000 AS "{COLUMN}"
    FROM generate_series(1, 80000) n;
    CREATE FUNCTION shout(text) RETURNS text LANGUAGE plpgsql AS $$BEGIN RAISE 'no row for %', $1; END$$;
    VACUUM ANALYZE;
"""
DRAWN = f"""SELECT id FROM "{NAME}" WHERE lower(mail) = lower($1) AND note <> 'mine' AND "{COLUMN}" <> 4242"""
PLAIN = f"""SELECT note FROM "{NAME}" WHERE "{COLUMN}" = 4242 AND state <> 'mine'"""
LOGGED = [
    f"""SELECT id FROM "{NAME}" WHERE state = 'zqrare' ORDER BY id LIMIT 500 /* user=zqann */""",
    f"""SELECT mail FROM "{NAME}" WHERE id + 1 = 7351000077""",
    f"""SELECT 1 FROM "{NAME}" WHERE id = 'zqbad'""",
]
KINDS = ["optimize", "plain", "verify", "failure", "tune", "recommend", "apply", "rollback", "pitr"]


def from_statistics(evidence, trials):
    """Proposes what no built-in rule would: an index on a value that it found in the statistics."""
    state = next(column for column in evidence.catalog.tables[0].columns if column.name == "state")
    value = state.statistics.common[0][0]
    return {"setup": f"""CREATE INDEX ON "{NAME}" (id) WHERE state = '{value}'""", "reason": f"for {value}"}


@pytest.fixture(scope="module")
def shop(database):
    return database(SETUP)


@pytest.fixture(scope="module")
def results(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    on_shop = {"db": shop.url, "state_dir": folder}
    line = "2026-01-05 10:00:00.000 UTC [7] LOG:  duration: 20.0 ms  statement: {}\n"
    (folder / "slow.log").write_text("".join(map(line.format, LOGGED * 3)))
    wrong = [DRAWN.replace("SELECT id", "SELECT mail::bigint AS id"), DRAWN.replace("<> 4242", "< 4242")]
    ideas = {"proposals": [{"query": sql} for sql in wrong], "proposers": from_statistics}
    found = {
        "optimize": afs.optimize(DRAWN, kinds="index", **ideas, **on_shop),
        "plain": afs.optimize(PLAIN, kinds="index", proposers=from_statistics, **on_shop),
        "verify": afs.verify(PLAIN, PLAIN.replace("= 4242", ">= 4242"), databases=100, **on_shop),
        "failure": afs.verify(PLAIN, PLAIN.replace("note", "shout(note) AS note"), databases=100, **on_shop),
        "tune": afs.tune(folder / "slow.log", time_budget=20, **on_shop),
        "pitr": afs.validate_pitr(fork="template", **on_shop),
    }
    workload = (REPOSITORY / "examples/recommend.json").read_text()
    workload = json.loads(
        re.sub(r"(?<=\s)carriers(?=\s)", lambda _: f'\\"{NAME}\\"', workload).replace("CARRIERS", NAME)
    )
    claims = workload["workload"]["queries"][2]
    claims["sql_text"] = claims["sql_text"].replace(":2", "7351000077")
    workload["workload"]["queries"].append(
        {"sql_text": "SELECT 1 FROM 7351000077", "executions": 9, "avg_elapsed_time_ms": 1}
    )
    found["recommend"] = afs.recommend(workload)
    found["recommend"].llm_analysis = f"Look at {NAME}, and at the claim 7351000077."
    found["apply"] = afs.apply(found["tune"], yes=True, **on_shop)
    found["rollback"] = afs.rollback(found["tune"], yes=True, **on_shop)
    return found


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("AFS_TEST_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, map(shutil.which, names))))


@contextlib.contextmanager
def opened(browser, html, **options):
    """A page from a file, which must fetch nothing, open no dialog and log no complaint."""
    path, events = Path("page.html").absolute(), []
    path.write_text(html, encoding="utf-8-sig")
    with browser.new_context(**options) as context:
        page = context.new_page()
        for event in ("request", "dialog", "console", "pageerror"):
            page.on(event, events.append)
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
        yield page
        assert [getattr(event, "url", event) for event in events] == [path.as_uri()]


def views(result, **options):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    fragment = afs.report(result, format="html_fragment", **options)
    return [result.to_html(**options), fragment, markdown.render(result.to_markdown(**options))]


def test_the_results_hold_what_must_not_be_shown(results):
    drawn, tuned = results["optimize"], results["tune"]
    failure = next(trial.detail for trial in drawn.proposals if trial.status == "failed")
    predicates = [change.predicate for change in tuned.changes if change.get("predicate")]
    from_sample = [trial.title for trial in results["plain"].proposals]
    skipped = [row.reason for row in tuned.statements]
    holders = [drawn.parameter_sets, drawn.baseline.plan, failure, predicates, from_sample, skipped]
    holders += [
        results["verify"].data,
        results["failure"].data,
        results["apply"].steps,
        results["recommend"].skipped,
    ]
    for holder in holders:
        assert PLANTED.search(json.dumps(holder)), holder


@pytest.mark.parametrize("kind", KINDS)
def test_no_row_is_shown_and_redaction_hides_literals_too(results, kind):
    for view in views(results[kind]):
        assert not PLANTED.search(view)
        assert bool(WRITTEN.search(view)) == (kind in ("optimize", "plain", "verify", "failure"))
    for view in views(results[kind], redact=True):
        assert not PLANTED.search(view)
        assert not WRITTEN.search(view)


@pytest.mark.parametrize("kind", ["optimize", "verify", "failure", "tune", "apply"])
def test_the_text_for_a_terminal_hides_nothing(results, kind):
    text = str(results[kind])
    assert PLANTED.search(text), text
    assert not re.search("[\x1b\x9b]", text)
    assert kind == "tune" or "hidden\u203a" not in text


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "pitr"])
def test_a_hostile_name_stays_text(results, browser, kind):
    for view in views(results[kind]):
        assert not re.search("[\x1b\x9b]", view)
        with opened(browser, view) as page:
            assert page.locator("img, a, em:text-is('a')").count() == 0
            assert kind == "rollback" or NAME in page.inner_text("body")


@pytest.mark.parametrize("kind", KINDS)
def test_the_verdict_comes_first_and_the_page_fits_a_phone_in_light_and_dark(results, browser, kind):
    for scheme, is_dark in [("light", False), ("dark", True)]:
        with opened(
            browser, results[kind].to_html(), color_scheme=scheme, viewport={"width": 360, "height": 640}
        ) as page:
            assert page.locator("h1").bounding_box()["y"] < 100
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(re.findall(r"\d+", paper)[0]) < 128) == is_dark


def test_every_sample_is_plotted_and_the_scan_is_the_hot_spot(results, browser):
    measured = results["optimize"].winner.measurement
    with opened(browser, results["optimize"].to_html()) as page:
        assert page.locator(".afs-sample").count() == len(
            measured.before_samples_ms + measured.after_samples_ms
        )
        assert "Seq Scan" in page.locator(".afs-hot").first.inner_text()


def test_the_sql_that_is_copied_is_the_results(results, browser):
    result = results["optimize"]
    with opened(browser, result.to_html(), permissions=["clipboard-read", "clipboard-write"]) as page:
        page.get_by_role("button").first.click()
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == ";\n".join(result.winner.setup) + ";"
    with opened(browser, result.to_html(redact=True)) as page:
        assert page.locator(".afs-script", has_text="hidden").count() == 0


def test_a_saved_notebook_holds_the_report_and_no_row(results):
    Path("result.json").write_text(results["verify"].to_json())
    code = "import afs, json\nafs.Verification(json.load(open('result.json')))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code, id="cell")])
    nbclient.execute(notebook, timeout=120)
    shown = notebook.cells[0].outputs[0].data
    assert "The answers are different" in shown["text/html"]
    assert not PLANTED.search(json.dumps([shown, [repr(result) for result in results.values()]]))


def test_no_command_passes_an_escape_to_the_terminal(results, shop):
    Path("a.sql").write_text(PLAIN)
    Path("b.sql").write_text(f'SELECT "{COLUMN}" FROM "{NAME}"')
    Path("result.json").write_text(results["plain"].to_json())
    db = ["--db", shop.url]
    commands = [
        ["optimize", "a.sql", "--kinds", "index", *db],
        ["verify", "a.sql", "b.sql", *db],
        ["tune", "a.sql", "--kinds", "index", *db],
        ["apply", "result.json", "--dry-run", *db],
        ["apply", "result.json", "--dry-run", "--json", *db],
        ["apply", "result.json", "--emit", "sql", *db],
        ["report", "result.json", "--format", "markdown"],
        ["report", COLUMN],
        ["report", "result.json", COLUMN],
        ["blackboard", "query", "--json"],
        ["blackboard", "export"],
    ]
    for arguments in commands:
        screen, terminal = pty.openpty()
        program = [sys.executable, "-m", "afs", "--quiet", *arguments]
        with subprocess.Popen(program, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal):
            os.close(terminal)
            seen = b""
            with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
                while chunk := reader.read(65536):
                    seen += chunk
        assert b"[b](c)" in seen, (arguments, seen)
        assert not re.search("[\x1b\x9b]", seen.decode()), arguments


def test_a_report_is_written_from_a_result_or_its_file(results):
    Path("result.json").write_text(results["plain"].to_json())
    results["plain"].to_html("report.html")
    assert Path("report.html").read_text() == results["plain"].to_html() == afs.report("result.json")
    with pytest.raises(afs.InputError, match="not a result"):
        afs.report(results["plain"].winner)

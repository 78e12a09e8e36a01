import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

import afs

REPOSITORY = Path(__file__).parents[2]


def plots(folder=None):
    """Runs the notebook, and counts its plots."""
    notebook = nbformat.read(REPOSITORY / "examples/blackboard.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("FOLDER = None", f"FOLDER = {folder!r}")
    nbclient.execute(notebook, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def test_the_notebook_plots_wins_regressions_gaps_and_strengths():
    shutil.copy(REPOSITORY / "examples/history.jsonl", ".")
    assert plots() == 4


def test_the_notebook_copes_with_imported_records_that_name_no_gap(samples):
    afs.Blackboard("old").import_files(samples / "workers.jsonl", engine="duckdb", benchmark="shop")
    assert plots("old") == 2


@pytest.mark.parametrize("page", ["python.md", "blackboard.md"])
def test_the_examples_in_the_docs_run(page, database, samples, monkeypatch):
    shop = database("""
        CREATE TABLE orders AS SELECT n AS id, n % 5000 AS customer_id FROM generate_series(1, 100000) n;
        VACUUM ANALYZE orders;
    """)
    monkeypatch.setenv("DATABASE_URL", shop.url)
    shutil.copytree(samples / "tree", "workers")
    examples = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
    exec("\n".join(examples), {})
    assert len(afs.Blackboard().query(status="WIN")) > 0

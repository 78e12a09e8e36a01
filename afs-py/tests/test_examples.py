import shutil
from pathlib import Path

import nbclient
import nbformat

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

import shutil
from pathlib import Path

import nbclient
import nbformat

import afs

REPOSITORY = Path(__file__).parents[2]


def run(folder=None):
    """Runs the notebook, and returns the number of its plots and the text of its other outputs."""
    notebook = nbformat.read(REPOSITORY / "examples/blackboard.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("FOLDER = None", f"FOLDER = {folder!r}")
    nbclient.execute(notebook, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    texts = [output.get("text") or output["data"]["text/plain"] for output in outputs]
    return sum("image/png" in output.get("data", {}) for output in outputs), "\n".join(texts)


def test_the_notebook_answers_its_questions():
    shutil.copy(REPOSITORY / "examples/history.jsonl", ".")
    plots, text = run()
    assert plots == 4
    for answer in ["single_pass_filter", "enable_nestloop", "SELECT", "likeness", "better"]:
        assert answer in text


def test_the_notebook_copes_with_imported_records_that_name_no_gap(samples):
    afs.Blackboard("old").import_files(samples / "workers.jsonl", engine="duckdb", benchmark="shop")
    assert run("old")[0] == 1

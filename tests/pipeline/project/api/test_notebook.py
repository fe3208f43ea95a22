import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import REPOSITORY


@pytest.mark.slow
def test_the_example_notebook_shows_progress_and_the_report(tmp_path):
    notebook = nbformat.read(REPOSITORY / "examples/notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    _, run, verdict, predictions, _ = (c.outputs for c in notebook.cells if c.cell_type == "code")
    progress, report = (output.data["text/html"] for output in run)
    assert ("Trainer" in progress, report.startswith("<iframe")) == (True, True)
    assert "pushed" in verdict[0].data["text/plain"]
    assert "probability_1" in predictions[-1].data["text/plain"]

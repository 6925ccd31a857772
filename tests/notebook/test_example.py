import shutil

import nbclient
import nbformat

from ..manual.transcripts import ROOT, blocks_of  # noqa: TID252

EXAMPLE = ROOT / "examples" / "notebook.ipynb"


def test_the_example_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(EXAMPLE, 4).cells)


def test_the_example_runs_in_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    notebook = nbclient.execute(nbformat.read(EXAMPLE, 4), cwd=tmp_path, timeout=120)

    def shown(start, mime):
        (cell,) = (cell for cell in notebook.cells if cell.source.startswith(start))
        return [output.data[mime] for output in cell.outputs if mime in output.get("data", ())]

    assert "Born in  exp  at In[2]:11" in shown("%%tensorstep -o", "text/plain")[0]
    assert "<svg" in shown("%tensorstep plot", "text/html")[0]
    assert "<table" in shown("trace = ", "text/html")[0]
    assert 'aria-label="Heatmap"' in shown("trace.find", "text/html")[0]
    assert "Paused before exp" in shown("run = ", "text/plain")[0]
    assert "Paused before sum" in shown("%tensorstep step", "text/plain")[0]
    assert len(shown("%%tensorstep\nimport", "image/png")) == 1
    assert "np.exp(logits)" in (tmp_path / "softmax.html").read_text()


def test_the_cells_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    cells = [nbformat.v4.new_code_cell(b.text) for b in blocks_of("docs/notebook.md", "ipython")]
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.execute(notebook, cwd=folder, timeout=120, allow_errors=True)
    loading, watching, listing, drawing = (cell.outputs for cell in notebook.cells)
    assert not loading
    assert "Born in  div  at model.py:10" in str(watching) and watching[-1].ename == "HarmError"
    assert "encoder.norm/div:0" in listing[0].data["text/plain"]
    assert sum("image/png" in output.get("data", ()) for output in drawing) == 1
    assert "no harmful NaN or Inf" in drawing[-1].data["text/plain"]

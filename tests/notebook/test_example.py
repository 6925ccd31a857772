from pathlib import Path

import nbclient
import nbformat

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.ipynb"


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

import pytest
from matplotlib.figure import Figure

from tensorstep.core.errors import TensorstepError
from tensorstep.core.figures import show_figure

TAPPING = """
    import matplotlib.pyplot as plt, numpy as np, tensorstep as ts
    def draw(context, value):
        plt.figure(figsize=(1, 1))
        plt.plot(value)
    def train():
        for step in range(3):
            np.sin(np.arange(5.0) + step)
    with ts.watch(), ts.tap("sin", draw):
        train()
"""


def figure_of(*values):
    figure = Figure(figsize=(1, 1))
    figure.subplots().plot(values)
    return figure


def test_a_kernel_updates_one_output_for_each_run_of_the_cell(fresh_kernel):
    seen = set()
    for _ in range(2):
        output = fresh_kernel.run(TAPPING)
        (first,), updates = output.of("display_data"), output.of("update_display_data")
        assert len({shown["data"]["image/png"] for shown in [first, *updates]}) == 3
        (key,) = {shown["transient"]["display_id"] for shown in [first, *updates]}
        seen.add(key)
    assert len(seen) == 2
    assert not (fresh_kernel.folder / "tensorstep-figures").exists()


def test_a_function_under_ts_debug_updates_them_too(fresh_kernel):
    output = fresh_kernel.run(TAPPING.replace("        train()", "        ts.debug(train)"))
    assert [len(output.of(kind)) for kind in ("display_data", "update_display_data")] == [1, 2]


def test_a_script_saves_them_and_says_where_once(shell):
    ran = shell.python(shell.write("program.py", TAPPING))
    assert ran.err.count("tensorstep-figures/sin_0.png") == 1
    (saved,) = (shell.folder / "tensorstep-figures").iterdir()
    assert saved.read_bytes().startswith(b"\x89PNG")


def test_no_file_of_the_user_is_replaced(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "tensorstep-figures").mkdir()
    (folder / "loss.png").write_text("mine")
    show_figure("loss", figure_of(1, 2))
    first = (folder / "loss-2.png").read_bytes()
    show_figure("loss", figure_of(2, 1))
    show_figure("../../\x1b[31m" + "x" * 300, figure_of(1))
    assert (folder / "loss.png").read_text() == "mine"
    assert (folder / "loss-2.png").read_bytes() != first
    assert len(list(folder.iterdir())) == 3
    assert "\x1b" not in capsys.readouterr().err


def test_a_folder_that_cannot_be_made_is_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tensorstep-figures").write_text("a file")
    with pytest.raises(TensorstepError, match="cannot save a figure in"):
        show_figure("loss", figure_of(1))

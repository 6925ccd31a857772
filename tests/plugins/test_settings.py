"""`[tool.tensorstep]` in pyproject.toml."""

import json
from pathlib import Path

import pytest

import tensorstep as ts
from tensorstep.core.project import SETTINGS, is_harmless, read_project

PROGRAM = """
import numpy as np
x = np.exp(np.ones(3))
print(np.sqrt(x - 5))
"""


def configure(text, folder="."):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "pyproject.toml").write_text(f"[tool.tensorstep]\n{text}\n")


def test_the_default_frontend_and_the_command_line_wins(cli, recorded):
    configure("ui = 'json'")
    assert json.loads(cli("open", recorded, "-c", "lt").out)["total"] > 0
    assert not cli("open", recorded, "-c", "lt", "--ui", "plain").out.startswith("{")


def test_what_is_recorded_and_the_command_line_wins(shell):
    configure("record = 'values'\nwatch = ['exp', 'sqrt']\nexclude = 'sqrt'")
    shell.run(PROGRAM, "-o", "a.tstep")
    (tensor,) = ts.open("a.tstep").tensors
    assert tensor.name == "exp:0" and tensor.has_value
    shell.run(PROGRAM, "-o", "b.tstep", "--record", "stats", "--watch", "sq", "--exclude", "")
    (tensor,) = ts.open("b.tstep").tensors
    assert tensor.name == "sqrt:0" and not tensor.has_value


def test_the_python_interface_follows_the_project_too():
    configure("disk-budget = '2M'\nmemory_budget = 1000\nharmless = 'a.py:3'")
    with ts.watch() as run:
        pass
    settings = run.settings
    assert (settings.disk_budget, settings.memory_budget) == (2 << 20, 1000)
    assert list(settings.harmless) == ["a.py:3"]
    with ts.record("a.tstep", disk_budget=5) as run:
        pass
    assert run.settings.disk_budget == 5


def test_a_harmless_site_is_not_blamed(shell):
    configure("harmless = ['program.py:3']")
    ran = shell.run(PROGRAM)
    assert (ran.status, ran.outcome["culprit"]) == (0, None) and ran.outcome["absorbed"], ran.err
    assert shell.run(PROGRAM, "--harmless", "exp").outcome["culprit"]["op"] == "sqrt"


def test_the_nearest_file_with_our_table_counts(tmp_path, monkeypatch):
    configure("ui = 'outer'")
    configure("ui = 'inner'", "a")
    Path("a/b").mkdir()
    Path("a/b/pyproject.toml").write_text("[project]\ndependencies = ['tensorstep']")
    monkeypatch.chdir("a/b")
    assert (read_project().ui, read_project().path) == ("inner", tmp_path / "a/pyproject.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("harmles = []", "no setting named 'harmles'; did you mean harmless?"),
        ("plugins = ['evil.py']", "no setting named 'plugins'"),
        ("filter = '__import__(1)'", "no setting named 'filter'"),
        ("ui = 'evil:main'", "no frontend named 'evil:main'"),
        ("ui = 'evil.py'", "no frontend named 'evil.py'"),
        ("ui = 3", "ui: 3 is not a name"),
        ("record = ['all']", "record: ['all'] is neither"),
        ("watch = '('", "watch: bad regular expression '('"),
        ("harmless = [1]", "harmless: [1] is not a string or a list of strings"),
        ("disk-budget = -1", "disk-budget: -1 is not a size"),
        ("memory-budget = true", "memory-budget: True is not a size"),
        ("ui = ", "the file is not TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file(cli, recorded, tmp_path, text, cause):
    configure(text)
    Path("evil.py").write_text("print('LOADED')")
    ran = cli("open", recorded, "-c", "lt")
    assert (ran.status, ran.out, len(ran.lines)) == (2, "", 1)
    assert cause in ran.err and str(tmp_path / "pyproject.toml") in ran.err
    assert cli("--help").status == 0


def test_a_broken_file_that_is_not_about_us_is_no_error():
    Path("pyproject.toml").write_bytes(b"\xff[")
    assert read_project().path is None


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("head/log", True),
        ("head/log:0", True),
        ("head", True),
        (".*/log", True),
        ("head/lo", False),
        ("log", False),
        ("net.py:12", True),
        ("project/src/net.py:10-14", True),
        ("train.py:3", True),
        ("net.py:13", False),
        ("t.py:12", False),
        ("lib/net.py:12", False),
    ],
)
def test_which_sites_a_pattern_declares_harmless(pattern, expected):
    stack = ts.Frame("train.py", 3), ts.Frame("src/net.py", 12)
    assert is_harmless(ts.Site("head/log", "log", "head", stack=stack), [pattern]) is expected


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert [key for key in SETTINGS if f"| `{key}` |" not in page] == []


def test_a_byte_order_mark_is_skipped():
    Path("pyproject.toml").write_text("[tool.tensorstep]\nui = 'json'\n", "utf-8-sig")
    assert read_project().ui == "json"


def test_a_broken_file_that_only_depends_on_us_stops_nothing():
    Path("pyproject.toml").write_text("[project]\ndependencies = ['tensorstep'\n")
    assert read_project().path is None

import os
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import tensorstep as ts
from tensorstep.core.registry import temporary_plugins
from tensorstep.frontends.cli import main


@pytest.fixture(autouse=True)
def _own_folder_and_plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with temporary_plugins():
        yield


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Lays out a package as pip would, where this process and its children find it."""
    site = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def install(name, source, entry_points=None):
        module = f"pkg_{name}"
        (site / f"{module}.py").write_text("import tensorstep as ts\n" + textwrap.dedent(source))
        (info := site / f"{module}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: pkg-{name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(entry_points or f"[tensorstep]\n{name} = {module}\n")
        sys.path_importer_cache.pop(str(site), None)
        os.utime(site, ns=(0, len(os.listdir(site))))  # importlib.metadata caches by this time
        return site

    yield install
    for module in [name for name in sys.modules if name.startswith("pkg_")]:
        del sys.modules[module]


@pytest.fixture
def cli(capsys):
    """The command line in this process, for all but `run`."""

    def cli(*words):
        capsys.readouterr()
        try:
            status = main(list(map(str, words)))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, lines=err.splitlines())

    return cli


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A trace with values, in which `sub:0` is the first negative tensor."""

    def program(x):
        return np.abs(np.exp(x) - 3)

    path = tmp_path_factory.mktemp("trace") / "run.tstep"
    x = np.array([0.0, 1.0, 2.0])
    with ts.record(path, values=True):
        program(x)
    return path

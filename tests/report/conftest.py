import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tensorstep.core.model import NAN, Frame, Site
from tensorstep.core.source import Sources
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.trace.writer import TraceWriter
from tensorstep.core.verdict import Outcome
from tensorstep.frontends.cli import main

QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync""".split()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def report(tmp_path):
    def write(trace):
        page = tmp_path / "page.html"
        assert main(["report", str(trace), "-o", str(page), "--force"]) == 0
        return page

    return write


@pytest.fixture
def visit(browser):
    """Opens a file offline. A request, a dialog or an error in the page fails the test."""
    faults, pages = [], []

    def open_page(path, **options):
        page, address = browser.new_page(offline=True, **options), Path(path).as_uri()
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(address)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def made_up(tmp_path):
    """Writes a trace in which each name runs once a step, with NaN in the rows `bad`."""

    def write(names, steps, *, bad=(), file=lambda number: "model.py", gaps=()):
        path, count = tmp_path / "made_up.tstep", len(names)
        writer = TraceWriter(path, Sources())
        writer.begin()
        sites = [
            Site(name, name.rpartition("/")[2], name.rpartition("/")[0], stack=(Frame(file(n), n),))
            for n, name in enumerate(names, 1)
        ]
        rows = np.arange(count * steps)
        nan = np.isin(rows, bad).astype(int)
        columns = dict.fromkeys(("neg_inf", "pos_inf", "zero", "mean"), rows * 0)
        columns |= {"site": np.tile(writer.site_numbers(sites), steps), "time": rows * 1e-3}
        columns |= {"form": writer.form_numbers([Form("float32", (16,))]) * len(rows)}
        columns |= {"step": rows // count, "execution": rows // count, "nan": nan}
        columns |= {"kinds": nan * NAN, "min": -rows - 1.0, "max": rows + 1.0, "std": rows + 0.5}
        writer.write_chunk(Columns.of(len(rows), columns))
        writer.write_outcome(Outcome(len(rows), steps, gaps=list(gaps)), finished=True)
        writer.close()
        return path

    return write

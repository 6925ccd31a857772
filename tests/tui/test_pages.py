"""Layout, apart from a terminal."""

import re
import weakref
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tensorstep.core.document import Document, Lazy, Table, Tree
from tensorstep.core.elements import Elements
from tensorstep.frontends.tui.grid import Grid
from tensorstep.frontends.tui.page import Page
from tensorstep.frontends.tui.rows import clipped, text_of, width_of, wrapped


def texts(page):
    return [text_of(row) for row in page.visible()]


def test_only_the_rows_in_view_are_made():
    made = []
    rows = Lazy(lambda number: made.append(number) or [str(number)], range(10**9))
    page = Page("", Document([Table(["Number"], rows, widths=[9])]), 80)
    page.to_end()
    assert texts(page)[::19] == ["Number", "999999999"]
    assert len(made) < 50


def test_a_walk_goes_on_after_it_was_cancelled():
    interruptions = [KeyboardInterrupt]

    def walk():
        for number in count():
            if number == 500 and interruptions:
                raise interruptions.pop()
            yield 0, [str(number)]

    page = Page("", Document([Tree(walk)]), 80)
    with pytest.raises(KeyboardInterrupt):
        page.to_end()
    page.scroll(490)
    assert texts(page) == [str(number) for number in range(490, 510)]


def test_a_row_that_fails_costs_only_itself():
    rows = Lazy(lambda number: [str(6 // number)], [3, 0, 2])
    first, failed, last = texts(Page("", Document([Table(["N"], rows, widths=[1])]), 80))[1:]
    assert (first, last) == ("2", "3")
    assert failed.startswith("ZeroDivisionError")


def test_a_frozen_page_lets_its_tensor_go():
    array = np.arange(1500.0)
    page, held = Page("", Document([Elements(array)]), 30), weakref.ref(array)
    page.scroll(300)
    shown = texts(page)
    del array
    page.freeze()
    assert held() is None
    assert texts(page) == shown


def test_a_short_table_wraps_its_last_column():
    table = Table(["Name", "Does"], [["a", "one two three four five six seven"]])
    assert texts(Page("", Document([table]), 24))[1:] == [
        "a     one two three four",
        "      five six seven",
    ]


def test_search_goes_both_ways_and_around():
    page, pattern = Page("", Document.of("\n".join(map(str, range(1000)))), 80), re.compile("^.77")
    found = [(page.search(pattern, way), page.spot.row) for way in (1, 1, -1, -1, 1)]
    assert found == [(False, 177), (False, 277), (False, 177), (True, 977), (True, 177)]


@pytest.mark.parametrize("shape", [(1,), (50,), (3, 17), (2, 3, 4, 9)])
def test_a_grid_is_what_the_plain_frontend_prints(shape):
    array = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    array.flat[0] = np.nan
    block = Elements(array, 60, ranges=[(0, 1)])
    grid = Grid(block)
    assert [list(row) for row in grid.rows] == list(Document([block]).lines())
    for index in np.ndindex(shape):
        row, start, end = grid.locate(index)
        assert text_of(grid.rows[row])[start:end].lstrip("*") == str(array[index])


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text("ab 漢", max_size=30), max_size=4), st.integers(4, 40))
def test_wrapping_loses_nothing_and_clipping_fits(pieces, width):
    row = [(text, "", None) for text in pieces]
    lines = [text_of(line) for line in wrapped(row, width)]
    assert "".join(lines).replace(" ", "") == text_of(row).replace(" ", "")
    assert max(map(width_of, lines)) <= width
    assert width_of(text_of(clipped(row, width))) <= width

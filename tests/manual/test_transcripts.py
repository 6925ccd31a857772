"""The matcher itself: a page must not pass by accident."""

import pytest

from .transcripts import assert_shows, blocks_in, sessions_in

pytestmark = pytest.mark.main

SHOWN = "step 0:   loss \x1b[1m10.05\x1b[0m\r\n\r\nstep 1: loss nan\r\nthe end\r\n"


@pytest.mark.parametrize(
    "listed",
    ["", "step 0: loss 10.05\nstep 1: ...", "... 10.05\n...\nthe end", "...\nthe end"],
)
def test_what_was_shown_passes(listed):
    assert_shows(SHOWN, listed)


@pytest.mark.parametrize(
    "listed",
    [
        "step 0: loss 10.0",
        "loss nan",
        "... 10.05\nthe end",
        "the end\n...\n... nan",
        "step ... end",
    ],
)
def test_part_of_a_line_a_missing_line_and_a_wrong_order_fail(listed):
    with pytest.raises(AssertionError):
        assert_shows(SHOWN, listed)


def test_a_traceback_fails_unless_it_is_listed():
    with pytest.raises(AssertionError):
        assert_shows("Traceback (most recent call last):\n", "")


def test_every_kind_of_fence_is_found():
    page = "```\na\n```\n\n- item\n\n  ```c++\n  b\n  ```\n\n`c.py`:\n\n~~~python\nc\n~~~\n"
    assert blocks_in(page) == [("", "a\n", None), ("c++", "  b\n", None), ("python", "c\n", "c.py")]


def test_output_without_a_command_is_no_transcript():
    with pytest.raises(AssertionError):
        sessions_in("tensorstep: no harmful NaN or Inf\n")

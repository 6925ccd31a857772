import tarfile
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ROWS = "#tensors tbody tr:visible"
MARKUP = "</script></pre></svg><img src=x onerror=alert(1)>'\"\x1b[31m\u202e"
AS_TEXT = "</script></pre></svg><img src=x onerror=alert(1)>'\"\\x1b[31m\\u202e"
PROGRAM = """
    import numpy as np

    secret = "hunter2"
    state = np.full((8, 8), 40.0)
    for step in range(45):
        shifted = state - step
        root = np.sqrt(shifted)  # {}
        state = state + 0 * root
    print(state.sum())
"""


@pytest.fixture
def recorded(shell, report):
    def record(*flags, comment=""):
        assert shell.run(PROGRAM.format(comment), "-o", "run.tstep", *flags).status == 3
        return report(shell.folder / "run.tstep")

    return record


def test_it_holds_the_verdict_path_values_source_and_statistics(recorded, visit):
    page = visit(recorded("--record", "values"))
    assert "Born in  sqrt  at program.py:7" in page.inner_text("#verdict")
    assert "born here" in page.text_content("#path svg")
    assert page.locator("#values svg[aria-label=Heatmap]").count() == 2
    assert "NaN: 64 of 64" in page.inner_text("#values")
    culprit = page.locator("#source .ts-marked", has_text="culprit")
    assert "root = np.sqrt(shifted)" in culprit.inner_text()
    assert "in 45 steps" in page.inner_text("#scopes")
    assert "First non-finite in step 41" in page.locator("#steps .cards > div").first.inner_text()
    assert "hunter2" not in page.content()


def test_it_says_what_a_trace_of_statistics_lacks(recorded, visit):
    page = visit(recorded())
    assert "--record values" in page.inner_text("#left-out")
    assert page.locator("#steps svg").count() > 2


def test_the_table_is_searched_filtered_and_sorted(recorded, visit):
    page = visit(recorded())
    assert page.locator(ROWS).count() == 30
    page.fill("#query", "SQRT float64")
    assert page.inner_text("#count").startswith("45 of ")
    page.click("#more")
    assert page.locator(ROWS).count() == 45
    page.check("#non-finite")
    steps = page.locator(f"{ROWS} td:nth-child(2)")
    assert steps.all_inner_texts() == ["44", "43", "42", "41"]
    page.uncheck("#non-finite")
    page.click("#tensors th:text-is('Step')")
    assert steps.all_inner_texts() == [str(step) for step in range(30)]
    page.fill("#query", "nothing(like[this")
    assert page.locator(ROWS).count() == 0


def test_links_lead_to_the_source_line_and_the_table(recorded, visit):
    page = visit(recorded())
    page.click("#verdict a:text-is('program.py:7')")
    assert "np.sqrt" in page.inner_text(".target")
    page.click("#verdict a:text-is('sub:0')")
    assert page.input_value("#query") == "sub:0"
    assert set(page.locator(f"{ROWS} .ts-name").all_inner_texts()) == {"sub:0"}


def test_it_follows_the_colour_scheme_fits_a_phone_and_needs_no_script(recorded, visit):
    path = recorded("--record", "values")
    colours = "(s => [s.color, s.backgroundColor])(getComputedStyle(document.body))"
    for scheme in ("light", "dark"):
        page = visit(path, color_scheme=scheme, viewport={"width": 400, "height": 800})
        ink, paper = (int(colour[4:].split(",")[0]) for colour in page.evaluate(colours))
        assert (paper - ink if scheme == "light" else ink - paper) > 150
        assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert visit(path, java_script_enabled=False).locator(ROWS).count() == 30


def test_markup_in_source_stays_text(recorded, visit):
    page = visit(recorded(comment=MARKUP))
    assert page.locator("img").count() == 0
    assert AS_TEXT in page.text_content("#verdict")
    assert AS_TEXT in page.text_content("#source")


def test_markup_in_names_and_files_stays_text(made_up, report, visit):
    name = MARKUP.replace("/", "|")
    trace = made_up([f"{name}/{name}"], 3, bad=[2], file=lambda _: MARKUP, gaps=[MARKUP])
    page = visit(path := report(trace))
    assert "\x1b" not in path.read_text()
    assert page.locator("img").count() == 0
    for section in ("#scopes", "#steps", "#tensors"):
        assert AS_TEXT.replace("/", "|") in page.text_content(section)
    for section in ("#source", "#left-out"):
        assert AS_TEXT in page.text_content(section)


def test_a_million_ops_give_a_small_page_that_says_what_it_left_out(made_up, report, visit):
    names = [f"layers.{number // 20}/op_{number}" for number in range(2000)]
    path = report(made_up(names, 500, bad=[2001]))
    assert path.stat().st_size < 5_000_000
    page = visit(path)
    held = page.locator("#tensors tbody tr").count()
    assert f"the rows of {1_000_000 - held:,} tensors" in page.inner_text("#left-out")
    page.fill("#query", "layers.0/op_0:0")
    assert page.locator(ROWS).count() > 0
    page.fill("#query", "")
    page.check("#non-finite")
    assert page.locator(f"{ROWS} .ts-name").all_inner_texts() == ["layers.0/op_1:0"]


@pytest.mark.parametrize("name", ["tf113_nan_step", "tf222_two_devices", "v2_full_health"])
def test_tfdbg_dumps(name, tmp_path, report, visit):
    with tarfile.open(TESTS / "tfdbg" / "data" / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    page = visit(report(tmp_path / name))
    assert page.locator(ROWS).count() > 0
    assert "failed" not in page.inner_text("#left-out")
    assert page.locator("#path svg").count() == 1


def test_the_non_finite_column_stays_in_view(recorded, visit):
    page = visit(recorded(), viewport={"width": 600, "height": 800})
    box = page.locator("#tensors th", has_text="Non-finite").bounding_box()
    assert box["x"] + box["width"] <= 600

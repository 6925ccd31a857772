"""Properties of the readers of commands, slices, filters and backticks, and their limits."""

import io
from contextlib import chdir
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from tensorstep.core.grammar import quote, words_of
from tensorstep.frontends import plain
from tensorstep.frontends.json import to_json
from tensorstep.plugins.evaluator.compiler import Expression

seeded = settings(max_examples=200, deadline=None, database=None, derandomize=True)
CUBE = np.arange(24.0).reshape(2, 3, 4)
PUNCTUATION = "\"' >[]()-=a\\`:,#\n"
ANY_TEXT = st.text() | st.text(PUNCTUATION)
COMMANDS = "lt pt pf ni li lo ls ps history summary hist heatmap plot path ev help".split()
PIECES = [
    *"x x:0 x:1 h[0]/add y max has_nan too_large too_large: value not and None ... nan".split(),
    *"-n -r -s -f -t -d -b -a -u -l -m -- --step --rank 0 1 -1 1e400 99999999999999999999".split(),
    *PUNCTUATION.replace(">", ""),
    *"<+*.é²\0\ud800",
]


@pytest.fixture(scope="module")
def cube(new_bench, tmp_path_factory):
    bench = new_bench()
    bench.add("x", CUBE)
    bench.add("h[0]/add", [np.nan, 1.0], reads=[0])
    bench.add("y", 1)
    bench.add("y", 2, step=1)
    with chdir(tmp_path_factory.mktemp("typed")):
        yield bench


def answered(bench, line):
    """A command gives a screen and data, or one line of error that is no crash."""
    response = bench.session.execute(line)
    text = str(response.document)
    to_json(response.result)
    if response.error is None:
        assert not set(text) & set("\0\ud800")
    else:
        assert "(tensorstep " not in response.error, "a command crashed"
        assert "\n" not in text
    return response.error


@seeded
@given(st.lists(ANY_TEXT))
def test_quoted_words_are_read_back(words):
    read = list(words_of(" ".join(map(quote, words))))
    assert [word.text for word in read] == words
    assert not any(word.redirects for word in read)


@seeded
@given(ANY_TEXT)
def test_the_words_of_any_line_hold_all_of_it_but_spaces(line):
    end = 0
    for word in words_of(line):
        assert end <= word.start < word.end
        assert not line[end : word.start].strip()
        assert word.quoted or word.text == line[word.start : word.end]
        end = word.end
    assert not line[end:].strip()


@settings(seeded, max_examples=1500)
@given(
    st.sampled_from(COMMANDS),
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join), max_size=4),
)
def test_any_line_is_answered_or_refused(cube, command, words):
    answered(cube, " ".join([command, *words]))


def spelled(index):
    if isinstance(index, tuple):
        return ", ".join(map(spelled, index)) or "()"
    if isinstance(index, slice):
        return ":".join("" if x is None else str(x) for x in (index.start, index.stop, index.step))
    return "..." if index is ... else str(index)


@seeded
@given(arrays.basic_indices(CUBE.shape, allow_newaxis=True))
def test_a_slice_means_what_it_does_in_numpy(cube, index):
    expected = CUBE[index].tolist()
    assert cube.data(f"pt x[{spelled(index)}]")["value"] == expected
    assert cube.data(f"ev `x`[{spelled(index)}]")["value"] == expected


@seeded
@given(st.lists(ANY_TEXT.map(lambda text: text.replace("`", "")), max_size=3), ANY_TEXT)
def test_a_name_in_backticks_is_never_code_and_a_string_never_a_name(names, string):
    values = {f"`{name}`": object() for name in names}
    text = ", ".join([repr(string), *values, f"r'''`x`''', {string!r}"])
    assert Expression(text)(values) == (string, *values.values(), "`x`", string)


@seeded
@given(st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="`"), min_size=1))
def test_a_tensor_of_any_name_is_reached(new_bench, name):
    bench = new_bench()
    bench.add(name, 7)
    assert bench.data(f"pt -- {quote(name + ':0')}")["value"] == 7
    assert bench.data(f"ev `{name}:0` + `{name}:0[0]`")["value"] == 14


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pt " + "x" * 70_000, "at most 65,536 characters"),
        ("lt" + " -r" * 1001, "at most 1,000 words"),
        ("ev 1" + " -a" * 20_000 + " x", "cannot read the expression"),
        ("ev " + "(" * 30_000 + ")" * 30_000, "too many nested"),
        ("ev " + "-" * 60_000 + "1", "nests too deeply"),
        ("ev 1" + "+1" * 30_000, "nests too deeply"),
        ("ev 1, " + "'\\" * 30_000, "cannot read the expression"),
        ("ev `" + ":" * 60_000 + "`", "no tensor named"),
        ("pt " + "[:" * 30_000, "no tensor named"),
        ("pt x" + "[" * 30_000 + "]" * 30_000, "cannot read the slice"),
        ("pt x" + "[:]" * 20_000, "cannot read the slice"),
        ("pt x[" + "None," * 99 + "]", "cannot take"),
        ("pt x -r " + "[" * 60_000, "cannot read the ranges"),
        ("lt --step " + "9" * 5000, "--step takes"),
        ("lt -n " + "(" * 20_000 + ")" * 20_000, "bad regular expression"),
        ("lt -f max" + "+max" * 10_000, "filter"),
        ("lt -f max" + "+max" * 400, "100 levels"),
        ("lt > " + "9" * 60_000 + "x", "cannot write"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_past_a_limit_is_refused(cube, line, message):
    assert message in answered(cube, line)


def test_what_people_bring_is_within_the_limits(cube):
    assert cube.data("ev " + "(" * 100 + "1" + ")" * 100)["value"] == 1
    assert cube.data(f"ev sum({list(range(5000))})")["value"] == sum(range(5000))
    assert len(cube.names("lt -f " + "max+" * 50 + "1")) == 4


def test_a_value_that_holds_itself_is_shown(cube):
    assert cube("ev (a := [1], a.append(a), a.append(a))[0]") == "[1, ..., ...]"


SCRIPT = '# Où sont les NaN ?\n\npt "tête/café"\n\tev `tête/café` * 2 \nlt > "mes sorties.txt"\n'


@pytest.mark.parametrize(
    "saved",
    [
        SCRIPT.replace("\n", "\r\n"),
        "\ufeff" + SCRIPT,
        SCRIPT.rstrip(),
        SCRIPT.replace("pt ", "pt\xa0"),
        normalize("NFD", SCRIPT),
    ],
    ids=["CRLF", "byte-order mark", "no last newline", "no-break space", "decomposed accents"],
)
def test_a_script_as_people_save_it_reads_as_a_clean_one(bench, monkeypatch, capsys, saved):
    bench.add("tête/café", 21)
    bench.session.script, answers = None, []
    for script in (SCRIPT, saved):
        monkeypatch.setattr("sys.stdin", io.StringIO(script))
        bench.session.interact(plain.interact)
        answers.append(capsys.readouterr())
        Path("mes sorties.txt").unlink()
    assert "\n42\n" in answers[0].out
    assert answers[0] == answers[1]

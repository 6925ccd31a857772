from html.parser import HTMLParser

import pytest

MARKUP = "<img src=x onerror=alert(1)>$a$</style>"


@pytest.fixture(scope="module")
def recorded(kernel):
    kernel.run("""
        %%tensorstep -o run.tstep --record values
        x = np.arange(-4.0, 60).reshape(8, 8)
        for _ in range(300):
            x = x * 1
        np.sqrt(x)
    """)
    kernel.run("trace = ts.open('run.tstep')")
    return kernel


def test_a_command_without_a_run_says_what_to_do(kernel):
    kernel.run("%reload_ext tensorstep")
    assert "%tensorstep open PATH" in kernel.run("%tensorstep lt").printed
    assert "list_tensors" in kernel.run("%tensorstep").text


def test_a_trace_shows_its_verdict_and_scopes(recorded):
    output = recorded.run("trace")
    assert "Born in  sqrt" in output.result
    assert "<table" in output.html


def test_a_verdict_shows_its_source_line(recorded):
    assert "5 | np.sqrt(x)" in recorded.run("trace.outcome.verdict").result
    caught = recorded.run("""
        try:
            with ts.watch():
                print(np.log(np.ones(2) - 3))
        except ts.HarmError as error:
            display(error.verdict, error)
    """)
    assert "3 |         print(np.log(np.ones(2) - 3))" in caught.text
    assert caught.html.count('class="ts-document ts-finding"') == 2


def test_a_tensor_shows_its_own_execution_and_a_picture(recorded):
    assert "execution 7 " in recorded.run("trace.executions('mul')[7]").result
    output = recorded.run("trace['sqrt']")
    assert "4 NaN" in output.result
    assert 'class="ts-bad-mark"' in output.html


def test_tensors_are_a_table(recorded):
    lines = recorded.run("trace.executions('mul')[7:4:-1]").result.splitlines()
    assert lines[0] == "3 tensors"
    assert [line.split()[1] for line in lines[1:]] == ["(ms)", "7", "6", "5"]


def test_a_tensor_without_a_value_shows_what_is_known(kernel):
    kernel.run("%%tensorstep -o stats.tstep\nnp.arange(5.0) * 2")
    output = kernel.run("ts.open('stats.tstep')['mul']")
    assert "float64[5]" in output.result
    assert "--record values" in output.result


def test_commands_go_to_what_was_opened_last(recorded):
    for subject in ("run.tstep", "trace"):
        recorded.run("%%tensorstep\nnp.ones(2)")
        assert "no tensor named" in recorded.run("%tensorstep pt sqrt").printed
        recorded.run(f"%tensorstep open {subject}")
        assert "4 NaN" in recorded.run("%tensorstep pt sqrt").text
    assert "cannot open missing" in recorded.run("%tensorstep open missing").printed
    assert "4 NaN" in recorded.run("%tensorstep pt sqrt").text


def test_long_output_is_cut_and_says_so(recorded):
    recorded.run("%tensorstep open trace")
    output = recorded.run("%tensorstep lt -n mul$ > all.txt")
    assert output.html.count("<tr>") == 201
    assert "100 more rows are not shown" in output.html
    assert (recorded.folder / "all.txt").read_text().count("mul:0") == 300


def test_braces_and_dollars_in_a_command_are_not_expanded(recorded):
    recorded.run("%tensorstep open trace")
    assert recorded.run("%tensorstep ev ['$x', {1}]").text == "['$x', {1}]"


def test_tensor_names_complete(recorded):
    recorded.run("%tensorstep open trace")
    for line, expected in [("%tensorstep pt sq", "sqrt:0"), ("%tensorstep pt sqrt:", "sqrt:0")]:
        reply = recorded.client.complete(line, reply=True, timeout=60)["content"]
        completed = [line[: reply["cursor_start"]] + match for match in reply["matches"]]
        assert f"%tensorstep pt {expected}" in completed


def test_a_paused_run_is_shown_and_takes_commands(kernel):
    kernel.run("def f(x):\n    y = np.exp(x)\n    return (y + 1).tolist()")
    paused = kernel.run("run = ts.debug(f, np.zeros(2), breakpoints=['exp']); run")
    assert "Paused before" in paused.html
    assert "Paused before add" in kernel.run("%tensorstep step").text
    assert "exp:0  float64[2]" in kernel.run("%tensorstep pt exp").text
    assert "close the run of ts.debug" in kernel.run("%%tensorstep\nnp.ones(2)").printed
    kernel.run("%tensorstep cont")
    assert kernel.run("run.result").result == "[2.0, 2.0]"


def test_markup_and_escape_sequences_stay_text(kernel):
    verdict = kernel.run(f"""
        %%tensorstep -o marked.tstep --record values
        words = np.array([{MARKUP!r}, "\x1b[31m"])[::-1]
        np.log(-np.ones(2))  # {MARKUP} \x1b[31m
    """)
    strings = kernel.run("%tensorstep ev words")
    unknown = kernel.run("%tensorstep pt \x1b[31m")
    assert "\x1b" not in unknown.printed
    for output in (verdict, strings):
        tags, texts, parser = set(), [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.add(tag)
        parser.handle_data = texts.append
        parser.feed(output.html)
        assert tags <= {"div", "style", "pre", "span", "a"}
        assert MARKUP in "".join(texts)
        assert "\\x1b[31m" in "".join(texts)
        assert "\x1b" not in output.html + output.text


def test_two_traces_are_opened_as_a_pair(recorded):
    recorded.run("%tensorstep open trace run.tstep")
    assert "Every element is equal." in recorded.run("%tensorstep pt sqrt").html

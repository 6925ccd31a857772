"""A bad plugin costs one line that names its package, and everything else goes on."""

import textwrap
from itertools import count

import pytest

import tensorstep as ts

PROGRAM = """
import numpy as np
x = np.array([1.0, -1.0]) * 2
print("result", np.sqrt(x))
"""


def hook(name, body, arguments=""):
    return f"@ts.hookimpl\ndef tensorstep_{name}({arguments}):\n    {body}\n"


def command(handler, more=""):
    return hook("commands", f"return [ts.Command('bad', lambda session, args: {handler}{more})]")


def filter(arguments):
    return hook("filters", f"return [ts.Filter('bad', {arguments})]")


def renderer(body):
    return hook("render", body, "result")


LATE = "ts.Document([ts.Text(ts.Lazy(lambda n: str(1 / (99 - n)), range(100)))])"
HARMLESS_TO_OTHERS = {
    "raise RuntimeError('two\\nlines')": "failed to load: RuntimeError: two lines",
    "def broken(:": "failed to load: SyntaxError",
    "raise SystemExit(9)": "failed to load: SystemExit",
    hook("filter", "pass"): "no hook named 'tensorstep_filter'; did you mean tensorstep_filters",
    "def tensorstep_filters(): pass": "tensorstep_filters lacks the decorator",
    hook("filters", "pass", "nonsense"): "nonsense",
    hook("filters", "yield").replace("impl", "impl(wrapper=True)"): "cannot be wrapped",
    hook("filters", "return ['has_nan']"): "it gave str, not Filter",
    hook("filters", "return ts.Filter('one', bool)"): "it gave Filter, not a list",
    filter("None"): "it gave NoneType, not Callable",
    hook("commands", "return 1 / 0"): "tensorstep_commands: ZeroDivisionError",
    hook("commands", "raise SystemExit"): "tensorstep_commands: SystemExit",
    hook("commands", "return [ts.Command(7, print)]"): "it gave int, not a str as a name",
    hook("commands", "return [ts.Command('a b', print)]"): "'a b' is not one word",
    command("''", ", aliases='bd'"): "the aliases of bad are one string",
    hook("cli", "return [None]"): "not Subcommand or RunOption or Frontend",
    hook("cli", "return [ts.RunOption('x', lambda p: p.add_argument('-o'))]"): "conflicting",
    renderer("return 1 / 0"): "tensorstep_render: ZeroDivisionError",
    renderer("return 'text'"): "it gave str, not Document",
    renderer("return ts.Document(['text'])"): "it gave str, not a block",
    renderer("return ts.Document([ts.Table(['n'], [[1]])])"): "it gave int, not a str or a Span",
    renderer("return ts.Document([ts.Text(iter('ab'))])"): "not Sequence",
    renderer("raise ts.TensorstepError('no')"): "tensorstep_render: no",
}
FAILING_COMMANDS = [
    (command("1 / 0"), "bad", "ZeroDivisionError"),
    (command("exit(1)"), "bad", "SystemExit"),
    (command("ts.Table"), "bad", "it gave type, not a str"),
    (filter("lambda tensor: 'no'"), "lt -f bad", "it gave str, not bool"),
    (filter("lambda tensor: (x < 0 for x in [1])"), "lt -f bad", "it gave generator, not bool"),
    (command("{1, 2}"), "bad", "it gave set, not a str, a dataclass or a Document"),
    (command("''", ", arguments=lambda parser: parser.nope"), "bad", "AttributeError"),
    (command("ts.Document(['text'])"), "bad", "not a block"),
    (command(LATE), "bad", "ZeroDivisionError"),
    (filter("lambda t: 1 / 0"), "lt -f bad", "ZeroDivisionError"),
    (filter("lambda t: t.value() < 0"), "lt -f bad", "truth value"),
    (filter("lambda t: 1 / 0"), "lt -f 'not bad'", "ZeroDivisionError"),
    (filter("lambda t: 1 / 0"), "lt -f 'bad or has_nan'", "ZeroDivisionError"),
    (filter("bool, screen=lambda trace: ([], [])"), "lt -f bad", "two answers for each row"),
    (filter("bool, configure=lambda n: None"), "lt -f bad(1)", "it gave NoneType, not Filter"),
]


@pytest.mark.parametrize(("source", "cause"), HARMLESS_TO_OTHERS.items(), ids=count())
def test_the_rest_work(cli, install, recorded, source, cause):
    words = "open", recorded, "-c", "lt -f 'min < 0 or has_nan'", "-c", "pt sub"
    expected = cli(*words).out
    install("bad", source)
    install("good", command("'fine'").replace("'bad'", "'good'"))
    ran = cli(*words, "-c", "good")
    assert (ran.status, ran.out) == (0, expected + "fine\n")
    (line,) = ran.lines
    assert "bad (pkg-bad 1.2)" in line and cause in line


@pytest.mark.parametrize(("source", "line", "cause"), FAILING_COMMANDS, ids=count())
def test_a_failure_is_told_and_the_debugger_goes_on(cli, install, recorded, source, line, cause):
    install("bad", source)
    ran = cli("open", recorded, "-c", line, "-c", "eval 6 * 7")
    (message,) = ran.lines
    assert "pkg-bad 1.2" in message and cause in message
    assert ran.status == 2 and "42" in ran.out and " pass " not in ran.out
    assert "Traceback" in cli("open", "--traceback", recorded, "-c", line).err


def test_a_traceback_is_shown_on_request(cli, install, monkeypatch):
    install("bad", "raise KeyError('culprit')")
    assert 'pkg_bad.py", line 2' in cli("--traceback", "plugins").err
    assert "Traceback" not in cli("plugins").err
    monkeypatch.setenv("TENSORSTEP_TRACEBACK", "1")
    assert 'pkg_bad.py", line 2' in cli("plugins").err


def test_a_filter_that_raises_is_no_empty_answer(install, recorded):
    install("bad", filter("lambda t: 1 / 0"))
    with pytest.raises(ts.TensorstepError, match=r"filter bad of bad \(pkg-bad 1.2\) failed on"):
        ts.open(recorded).find("bad")


def test_the_program_and_its_verdict_survive_every_fault_at_once(shell, install):
    watch = "return [ts.Watch(observer=lambda value: __import__('sys').exit(5))]"
    backend = "return [ts.Backend('mine', 'numpy', lambda run: None)]"
    faults = {
        "filter": filter("lambda t: 1 / 0"),
        "render": renderer("return ts.Document([7])"),
        "watch": hook("insert_watches", watch),
        "backend": hook("backends", backend),
        "start": hook("run_start", "1 / 0"),
        "end": hook("run_end", "raise SystemExit(5)"),
    }
    for name, source in faults.items():
        install(name, source)
    ran = shell.run(PROGRAM, "-f", "bad")
    assert ran.out.startswith("result [1.41") and ran.outcome["culprit"]["op"] == "sqrt", ran.err
    assert "Born in" in ran.err and "Traceback" not in ran.err and "no tensor passed" not in ran.err
    notices = [line for line in ran.err.splitlines() if line.startswith("tensorstep: ")]
    for name in faults:
        assert any(f"pkg-{name} 1.2" in line for line in notices), ran.err
    assert ran.status == 2  # -f could not be answered


def test_a_bad_reader_subcommand_or_frontend_is_named(cli, install, recorded):
    source = """
        import numpy as np
        def value(calls=[]):
            calls.append(1)
            return np.ones(2) if len(calls) == 1 else 1 / 0
        def interact(session):
            raise KeyError("oops")
    """
    source = textwrap.dedent(source)
    source += hook("open_trace", "return ts.build_trace([ts.Entry('a', value)])")
    source += hook("cli", "return [ts.Subcommand('sub', lambda registry, args: 'done')]")
    install("bad", source, "[tensorstep]\nbad=pkg_bad\n[tensorstep.frontends]\nui=pkg_bad:interact")
    for words in (["open", ".", "-c", "pt a"], ["sub"], ["open", recorded, "--ui", "ui"]):
        ran = cli(*words)
        assert (ran.status, len(ran.lines)) == (2, 1) and "pkg-bad 1.2" in ran.err, ran


def test_damaged_entry_points_cost_only_their_own_package(cli, install):
    install("bad", "", "[tensorstep]\nnot an entry\n")
    ran = cli("plugins")
    assert ran.lines == ["tensorstep: the entry points of pkg-bad are damaged, and are left out"]
    assert "commands: why" in ran.out


def test_two_owners_of_one_name_are_reported(cli, install, recorded):
    for name in ("one", "two"):
        points = f"[tensorstep]\n{name}=pkg_{name}\n[tensorstep.frontends]\nplain=pkg_{name}:ts\n"
        aliases = ", aliases=['lt', 'q']" * (name == "one")
        install(name, command(repr(name), aliases) + filter("bool"), points)
    ran = cli("open", recorded, "-c", "bad", "-c", "lt -f bad")
    assert ran.status == 0 and ran.out.startswith("one\n") and "sub:0" in ran.out
    for clash in (
        "one (pkg-one 1.2) and two (pkg-two 1.2) both define command 'bad'; using the first",
        "one (pkg-one 1.2) and two (pkg-two 1.2) both define filter 'bad'",
        ") and one (pkg-one 1.2) both define command 'lt'",
        "tensorstep and one (pkg-one 1.2) both define command 'q'",
        ") and plain (pkg-two 1.2) both define frontend 'plain'",
    ):
        assert clash in ran.err


def test_one_that_lost_its_name_goes_by_its_plugin(cli, install, recorded):
    source = command("'mine'") + filter("lambda tensor: tensor.op == 'sub'")
    install("own", source.replace("'bad'", "'summary'", 1).replace("'bad'", "'has_nan'"))
    ran = cli("open", recorded, "-c", "own.summary", "-c", "lt -f own.has_nan", "-c", "help")
    assert ran.status == 0 and ran.out.startswith("mine\n1 of ") and "own.summary" in ran.out
    assert "and own.summary for the second" in ran.err


def test_two_plugins_of_one_name_are_both_loaded(cli, install):
    install("one", command("''"), "[tensorstep]\nsame = pkg_one\n")
    install("two", filter("bool"), "[tensorstep]\nsame = pkg_two\n")
    ran = cli("plugins")
    assert "share a plugin name" in ran.err and len(ran.lines) == 1
    assert "commands: bad" in ran.out and "filters: bad" in ran.out


def test_text_may_be_one_string():
    assert str(ts.Document([ts.Text("two\nlines")])) == "two\nlines"


def test_what_a_command_prints_stays_out_of_the_json(cli, install, recorded):
    install("loud", command("print('working') or 'done'"))
    ran = cli("open", recorded, "--ui", "json", "-c", "bad")
    assert (ran.out, ran.err) == ('"done"\n', "working\n")

"""Which plugins are loaded: installed ones, `-p`, and `ts.register`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorstep as ts
from tensorstep.frontends.cli import build_parsers
from tensorstep.frontends.plugin_flags import plugin_flags

CONTRACT = """
import tensorstep as ts

@ts.hookimpl
def tensorstep_filters():
    return [ts.Filter("has_negative", lambda tensor: bool((tensor.value() < 0).any()), help="Any value below 0.")]

@ts.hookimpl
def tensorstep_commands():
    return [ts.Command("count", lambda session, args: f"{len(session.trace.tensors)} tensors", help="Count tensors.")]
"""  # noqa: E501
PROGRAM = """
import sys
import numpy as np
x = np.exp(np.array([0.0, 1.0]))
y = x - 2
print(sys.argv[1:])
"""
OPTION = """
import tensorstep as ts

@ts.hookimpl
def tensorstep_cli():
    return [
        ts.RunOption("--level", lambda parser: parser.add_argument("--level")),
        ts.Subcommand("hello", lambda registry, args: print("hello") or 7, "Greet 100%."),
        ts.Frontend("loud", lambda s: [print(str(s.execute(l).document).upper()) for l in s.lines()]),
    ]

@ts.hookimpl
def tensorstep_run_end(run):
    print("level", run.settings.options.level)
"""  # noqa: E501


def row(listing, name):
    return next(line for line in listing.splitlines() if line.startswith(f"{name} "))


@pytest.fixture(params=["installed", "file", "module here", "module on the path"])
def contract(request, install):
    """The words that load the design's example."""
    if request.param == "installed":
        install("contract", CONTRACT)
        return []
    if request.param == "module on the path":
        install("contract", CONTRACT, "[other]\n")
        return ["-p", "pkg_contract"]
    Path("pkg_here.py").write_text(CONTRACT)
    return ["-p", "pkg_here.py" if request.param == "file" else "pkg_here"]


def test_a_plugins_filter_and_command_work_on_a_trace(cli, contract, recorded):
    count = len(ts.open(recorded).tensors)
    ran = cli("open", *contract, recorded, "-c", "count", "-c", "help", "-c", "help filters")
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith(f"{count} tensors\n")
    assert "Count tensors." in ran.out and "Any value below 0." in ran.out
    ran = cli(*contract, "open", recorded, "--ui=json", "-c", "count", "-c", "lt -f has_negative")
    counted, listed = map(json.loads, ran.out.splitlines())
    assert counted == f"{count} tensors"
    assert [tensor["name"] for tensor in listed["tensors"]] == ["sub:0"]


def test_a_plugins_filter_works_in_a_run_and_in_the_program(shell):
    shell.write("mine.py", CONTRACT)
    ran = shell.run(PROGRAM, "-p", "mine.py", "-f", "has_negative", "-c", "count")
    assert (ran.status, ran.outcome["match"]["line"]) == (3, 4), ran.err
    assert ran.out.endswith(" tensors\n")
    ran = shell.run(PROGRAM, "-pmine.py", "--break", "if has_negative", "-c", "where", "-c", "cont")
    assert ran.status == 0 and "y = x - 2" in ran.out and ran.out.endswith("[]\n"), ran


def test_p_after_the_script_is_the_programs(shell):
    shell.write("mine.py", "print('LOADED')")
    shell.write("option.py", OPTION)
    shell.write("program.py", PROGRAM)
    shell.write("contract.py", CONTRACT)
    words = "run -p option.py --level 3 -p contract.py -f has_nan -c count program.py -p mine.py"
    ran = shell.tensorstep(*words.split())
    assert ran.out.splitlines()[:2] == ["['-p', 'mine.py']", "level 3"], ran
    assert ran.out.endswith(" tensors\n") and "LOADED" not in ran.out


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("-p a run -p b -pc -p=d x.py -p e", "a b c d"),
        ("run -f has_nan --step -o out -p a -m pkg -p b", "a"),
        ("run -mpkg -p b", ""),
        ("run --traceback -- x.py -p b", "--traceback"),
        ("run --unknown x.py -p b --traceback", ""),
        ("open x.tstep -c lt -p a", "a"),
        ("run -p", ""),
    ],
)
def test_which_words_are_ours(words, flags):
    subparsers = build_parsers(ts.Registry())[1]
    assert list(plugin_flags(words.split(), subparsers)) == flags.split()


def test_a_file_adds_a_subcommand_and_a_frontend(cli, recorded):
    Path("option.py").write_text(OPTION)
    assert (ran := cli("-p", "option.py", "hello")).status == 7 and ran.out == "hello\n"
    assert "Greet 100%." in cli("-p", "option.py", "--help").out
    assert "SUB:0" in cli("open", "-p", "option.py", "--ui", "loud", recorded, "-c", "lt").out
    assert cli("hello").status == 2


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("missing.py", "cannot load the plugin missing.py: no such Python file"),
        ("blaem", "no plugin or module named 'blaem'; did you mean blame?"),
        ("no:blaem", "no plugin named 'blaem'; did you mean blame?"),
        ("..", "no plugin or module named '..'"),
    ],
)
def test_a_plugin_that_does_not_exist_is_misuse(cli, word, message):
    ran = cli("plugins", "-p", word)
    assert (ran.status, len(ran.lines)) == (2, 1) and message in ran.err


def test_a_plugin_that_is_switched_off_is_not_even_imported(cli, install, recorded):
    install("noisy", "print('IMPORTED')")
    ran = cli("open", recorded, "-c", "lt", "-p", "no:noisy")
    assert ran.status == 0 and "pkg_noisy" not in sys.modules
    assert row(cli("plugins", "-p", "no:noisy").out, "noisy").endswith("switched off")
    assert "IMPORTED" in cli("plugins").out


def test_built_ins_can_be_switched_off_and_replaced(cli, recorded):
    assert "no command named 'eval'" in cli("open", "-pno:evaluator", recorded, "-ceval 1").err
    assert "no frontend named 'json'" in cli("open", "-pno:json", "--ui=json", recorded).err
    Path("mine.py").write_text(CONTRACT.replace('"count"', '"eval"'))
    ran = cli("open", "-pno:evaluator", "-pmine.py", recorded, "-c", "eval")
    assert ran.out.endswith(" tensors\n") and not ran.err


def test_a_run_without_a_backend_does_not_claim_all_clear():
    ts.unregister("torch")
    with ts.watch() as run:
        np.ones(2)
    assert "plugin torch was switched off" in run.outcome.gaps


def test_without_autoloading_only_built_ins_and_named_ones_load(cli, install, monkeypatch):
    install("one", CONTRACT)
    install("two", "")
    monkeypatch.setenv("TENSORSTEP_DISABLE_PLUGIN_AUTOLOAD", "1")
    assert "count" not in ts.Registry().commands and "lt" in ts.Registry().commands
    assert "pkg_one" not in sys.modules
    listing = cli("plugins", "-p", "one").out
    assert "commands: count" in row(listing, "one") and "pkg_two" not in sys.modules


def test_naming_the_module_of_an_installed_plugin_loads_it_once(cli, install):
    install("one", CONTRACT)
    assert cli("plugins", "-p", "pkg_one").err == ""


def test_plugins_lists_packages_and_what_they_provide(cli, install):
    points = "[tensorstep]\nmine = pkg_mine\n[tensorstep.frontends]\nfancy = pkg_mine:nothing\n"
    install("mine", CONTRACT, points)
    install("bad", "import no_such_module")
    ran = cli("plugins")
    assert ran.status == 0
    assert row(ran.out, "mine").endswith("pkg-mine 1.2      commands: count; filters: has_negative")
    assert "FAILED: ModuleNotFoundError: No module named 'no_such_module'" in row(ran.out, "bad")
    assert "FAILED: AttributeError" in row(ran.out, "fancy")
    assert "backends: torch" in row(ran.out, "torch") and "frontend" in row(ran.out, "plain")
    assert "FAILED" not in "".join(x for x in ran.out.splitlines() if " tensorstep " in x)


def test_registering_reaches_a_trace_that_is_open_and_can_be_redone(recorded):
    trace = ts.open(recorded)
    session = ts.Session(trace.registry, trace, script=[])
    assert session.execute("lt").error is None
    for limit, expected in [(0, ["sub:0"]), (-9, [])]:  # a notebook's cell, edited
        ts.register(ts.Filter("below", lambda t, limit=limit: t.stats.min < limit))
        assert trace.find("below").names() == ts.open(recorded).find("below").names() == expected

    @ts.register
    def tensorstep_commands():
        return [ts.Command("greet", lambda session, args: "hello")]

    assert session.execute("greet").result == "hello" and session.complete("gre") == ["greet"]
    ts.unregister("below")
    with pytest.raises(ts.TensorstepError, match="no filter named 'below'"):
        trace.find("below")
    assert not trace.registry.problems


def test_a_class_is_a_plugin_too():
    @ts.register
    class Alerts:
        @ts.hookimpl
        def tensorstep_run_start(self):
            self.events = events
            events.append("start")

        @ts.hookimpl
        def tensorstep_run_end(self, run):
            self.events.append(run.outcome.verdict.culprit.op)

    def program(x):
        print(np.sqrt(x))

    events = []
    with pytest.raises(ts.HarmError), np.errstate(all="ignore"), ts.watch():
        program(np.ones(2) - 2)
    assert events == ["start", "sqrt"]


def test_a_working_copy_can_stand_in_for_its_installed_version(cli, install, recorded):
    install("mine", CONTRACT)
    Path("mine").mkdir()
    Path("mine/hooks.py").write_text(CONTRACT.replace("} tensors", "} things"))
    Path("mine/__init__.py").write_text("from .hooks import *")
    ran = cli("open", "-p", "no:mine", "-p", "./mine", recorded, "-c", "count")
    assert ran.out.endswith(" things\n") and not ran.err


def test_a_fault_is_told_at_once_and_only_once(capsys, recorded):
    @ts.register
    def tensorstep_filtres():
        pass

    assert "did you mean tensorstep_filters" in capsys.readouterr().err
    assert ts.open(recorded).registry.problems
    assert capsys.readouterr().err == ""

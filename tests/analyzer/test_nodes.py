import pytest

import tensorstep as ts
from tensorstep.core.model import Frame, Phase, Role
from tensorstep.core.source import Sources
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.trace.names import MOST_SCANS
from tensorstep.core.trace.writer import TraceWriter


@pytest.fixture
def graph(bench):
    """As a graph format declares it: a loop, a control edge, and nodes without dumps."""
    bench.node("x", "Placeholder")
    bench.node("init", "NoOp")
    bench.node("merge", "Merge", inputs=("x:0", "next:0"))
    bench.node("next", "NextIteration", inputs=("add",))
    facts = {"inputs": ("merge:0", "x:0"), "control_inputs": ("init",), "device": "cpu:0"}
    bench.add("add", op="Add", site=facts | {"attributes": {"T": "float32"}})
    return bench


@pytest.fixture
def run(bench):
    """As a run records it: two steps, and a parameter that is updated."""
    variable = {"role": Role.VARIABLE, "phase": Phase.OPTIMIZER}
    call = Frame("train.py", 9, "<module>"), Frame("lib/module.py", 5, "call", user=False)
    bench.fields["source"] = {"train.py": {9: "y = net(x)"}, "src/net.py": {3: "return x @ w"}}
    weight = bench.add("w", op="parameter", site=variable)
    for step in range(2):
        x = bench.add("x", step=step, site={"stack": (Frame("train.py", 7),)})
        site = {"stack": (*call, Frame("src/net.py", 3, "forward"))}
        y = bench.add("mm", op="matmul", reads=[x, weight], step=step, site=site)
        bench.add("mm", [float("nan")], reads=[x, weight], step=step, slot=1)
        weight = bench.add("w", reads=[weight, y], step=step)
    return bench


def test_node_info_in_a_graph(graph):
    text = graph("ni -a -d -t add:0")
    for part in (
        "Op: Add\n  Phase: forward\n  Device: cpu:0",
        "2 inputs\n  [Merge] merge:0\n  [Placeholder] x:0",
        "1 control input\n  (control) [NoOp] init",
        "1 recipient\n  [NextIteration] next",
        "1 attribute\n  T: float32",
        "1 recorded tensor\n",
        "No stack was recorded",
    ):
        assert part in text
    assert graph.data("node_info init")["control_recipients"][0]["node"] == "add"
    assert "did you mean merge" in graph.error("ni marge")


def test_trees_in_a_graph(graph):
    assert graph("li add").splitlines() == ["Inputs of add", "(1) merge:0", "(1) x:0"]
    assert graph("list_inputs -r -c -t add").splitlines()[1:] == [
        "(1) [Merge] merge:0",
        "  (2) [Placeholder] x:0",
        "  (2) [NextIteration] next:0",
        "    (3) [Add] add (unfolded elsewhere)",
        "(1) [Placeholder] x:0",
        "(1) (control) [NoOp] init",
    ]
    assert graph("lo init").splitlines()[1:] == ["(none)"]
    assert graph("list_outputs --control --recursive --depth 2 init").splitlines()[1:] == [
        "(1) (control) add",
        "  (2) next ...",
        "... goes on beyond depth 2; -d 0 shows all.",
    ]


def test_the_depth_limit_hides_nothing_that_is_within_it(bench):
    for name, inputs in {"a": "bc", "b": "c", "c": "d", "d": "e", "e": ""}.items():
        bench.node(name, inputs=tuple(inputs))
    assert "    (3) e" in bench("li -r -d 3 a").splitlines()


def test_trees_in_a_run_follow_one_execution(run):
    assert run("li -r mm").splitlines() == ["Inputs of mm, execution 1", "(1) x:0 #1", "(1) w #1"]
    assert run("li -r -v mm").splitlines()[3:5] == ["  (2) w", "  (2) mm:0"]
    assert run("lo -n 0 x").splitlines()[1:] == ["(1) mm:0", "(1) mm:1  NaN"]
    assert run("lo mm:1").splitlines()[1:] == ["(none)"]
    assert run.data("lo w")["execution"] == 1  # the last one that anything read
    assert "none of the outputs" in run.error("li mm:2")


@pytest.mark.parametrize("declared", [True, False])
def test_a_long_chain(bench, declared):
    for n in range(3000):
        site = {"inputs": (f"n{n - 1}:0",)} if declared and n else {}
        bench.add(f"n{n}", keep="checks", reads=[n - 1] * (n > 0 and not declared), site=site)
    assert len(bench.data("li -r n2999")["visits"]) == 20
    for line in ("li -r -d 2999 n2999", "lo -r -d 0 n0"):
        lines = bench(line).splitlines()
        assert len(lines) == 3000
        assert max(map(len, lines)) < 80
    bench("config set graph_recursion_depth 7")
    assert len(bench.data("li -r n2999")["visits"]) == 7


def test_a_traceback_needs_no_source_file(run):
    assert run("ni -t mm").splitlines()[-5:] == [
        "  train.py:9 in <module>",
        "     9 | y = net(x)",
        "  lib/module.py:5 in call",
        "  src/net.py:3 in forward",
        "     3 | return x @ w",
    ]


def test_list_source(run):
    files = [tuple(file.values()) for file in run.data("ls")["files"]]
    assert files == [
        ("lib/module.py", False, 1, 2, 4, 5),
        ("src/net.py", True, 1, 2, 4, 3),
        ("train.py", True, 2, 3, 6, 7),
    ]
    assert run("ls").index("train.py") < run("ls").index("Library") < run("ls").index("lib/")
    assert [file["path"] for file in run.data("list_source -p src")["files"]] == ["src/net.py"]
    assert [file["nodes"] for file in run.data("ls --node_name_filter x")["files"]] == [1]


def test_print_source(run):
    assert run("ps train.py").splitlines()[1:6] == [
        "     7 | (not in the trace)",
        "         -> x",
        "   ...",
        "     9 | y = net(x)",
        "         -> mm",
    ]
    assert [line["number"] for line in run.data("ps -b 8 train.py")["lines"]] == [9]
    for path in ("net.py", "./src/net.py", "/somewhere/src/net.py"):
        assert run.data(f"print_source -t {path}")["lines"][0]["made"] == ["mm:0", "mm:1"]
    assert run("ps -t -m 1 net.py").endswith("-> mm:0\n         and 1 more (-m 2 shows all)")
    assert "did you mean train.py" in run.error("ps trian.py")
    assert "after line 9" in run.error("ps -b 99 train.py")


def test_a_trace_without_stacks_says_so(graph):
    assert "holds no stacks" in graph.error("ls")


@pytest.mark.parametrize(
    "line", ["lt", "ni -d -t mm", "li -r -v w", "ls", "ps -t -m 1 net.py", "summary", "help"]
)
def test_every_link_works(run, line):
    links = {span.link for spans in run.session.execute(line).document.lines() for span in spans}
    assert len(links) > 1
    for link in links - {None}:
        assert run(link)


def test_the_answers_stay_the_same_once_an_index_gives_them(bench):
    for step in range(2):
        for number in range(3 * MOST_SCANS):
            row = step * 3 * MOST_SCANS + number
            bench.add(f"n{number}", reads=[row - 1, row - 1][: 2 * bool(row)], step=step)
    for number in range(3 * MOST_SCANS - 1):
        rows = bench.trace.executions(f"n{number}").rows.tolist()
        assert rows == [number, number + 3 * MOST_SCANS]
        readers = bench.data(f"ni -n 1 n{number}")["recipients"]
        assert [(r["node"], r["execution"]) for r in readers] == [(f"n{number + 1}", 1)]


def test_a_nodes_attributes_are_stored_but_for_a_constants_value(tmp_path):
    writer = TraceWriter(path := tmp_path / "a.tstep", Sources())
    writer.begin()
    site = ts.Site("c", "Const", attributes={"dtype": "string", "value": "a secret", "axes": ""})
    columns = {"site": writer.site_numbers([site]), "form": writer.form_numbers([Form("str", ())])}
    writer.write_chunk(Columns.of(1, columns))
    writer.close()
    assert ts.open(path)["c"].site.attributes == {"dtype": "string", "axes": ""}

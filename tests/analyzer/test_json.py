import json
import tracemalloc
from contextlib import redirect_stdout
from dataclasses import dataclass

import tensorstep as ts
from tensorstep.frontends import json as frontend


@dataclass
class Rows:
    rows: object


def answer(result, path):
    with path.open("w") as file, redirect_stdout(file):
        frontend._answer(ts.Response(ts.Session(ts.Registry(), script=[]), "rows", result))


def test_an_answer_is_the_result_as_plain_data(bench, capsys):
    for name in "ab":
        bench.add(name, [1.0, float("nan")])
    lines = ["lt", "lt -n none", "pt a", "li -r b", "ni -a -d b", "summary", "help"]
    frontend.interact(ts.Session(bench.registry, bench.trace, script=lines))
    assert capsys.readouterr().out.splitlines() == [json.dumps(bench.data(line)) for line in lines]


def test_lazy_rows_are_not_all_held(tmp_path, monkeypatch):
    monkeypatch.setattr(frontend, "_IN_MEMORY", 1000)
    tracemalloc.start()
    answer(Rows(ts.Lazy(lambda n: f"{n:10000}", range(2000))), tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000 and len(json.loads((tmp_path / "out").read_text())["rows"]) == 2000


def test_a_row_that_fails_leaves_only_the_error(tmp_path):
    answer(Rows(ts.Lazy(lambda n: 1 / n, [1, 0])), tmp_path / "out")
    assert list(json.loads((tmp_path / "out").read_text())) == ["error"]

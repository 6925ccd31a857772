import pytest

TRAINING = """
    %%tensorstep {}
    import torch
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    finished = False
    loss = (model(torch.ones(2)) - 9).sqrt().sum()
    loss.backward()
    optimizer.step()
    finished = True
"""


@pytest.mark.parametrize(
    "body",
    [
        "a = np.arange(3.0)\na * 2",
        "a = np.ones(2); a + 1, 'é'  # a comment",
        "s = 'é'; (np.ones(2)\n  + 1)",
        "*[1, 2], 3",
        "np.ones(2);",
        "a = 1",
        "'only a string'",
        "# only a comment",
        "if True:\n    5",
        "\n\n  n = 4\n  n + 1",
        "where = %pwd\nwhere == __import__('os').getcwd()",
        "def f():\n    return g\ng = 3\nf(), [g for _ in 'ab']",
        "class Odd:\n    def __repr__(self): return 'odd'\nOdd()",
    ],
)
def test_the_result_is_as_without_the_magic(kernel, body):
    plain, watched = kernel.run(body), kernel.run("%%tensorstep\n" + body)
    assert (watched.status, watched.result) == ("ok", plain.result)


def test_variables_stay_and_nothing_of_ours_does(kernel):
    number = kernel.run("%%tensorstep\nkept = np.ones(2) * 3\nkept.sum().item()").number
    ours = "[name for name in globals() if 'tensorstep' in name]"
    after = kernel.run(f"kept.tolist(), _, Out[{number}], {ours}, __import__('sys').gettrace()")
    assert after.result == "([3.0, 3.0], 6.0, 6.0, [], None)"


def test_the_verdict_gives_the_line_as_the_editor_counts_it(kernel):
    output = kernel.run("%%tensorstep\n\n\nx = np.ones(3)\nbad = np.log(-x)\nx * 2\nbad")
    assert f"Born in  log  at In[{output.number}]:5" in output.text
    assert "5 | bad = np.log(-x)" in output.text
    assert "ts-finding" in output.html
    assert (output.status, output.result) == ("ok", "array([nan, nan, nan])")


@pytest.mark.parametrize(
    "opening", ["import numpy as np", "%%tensorstep", "await asyncio.sleep(0)"]
)
def test_numpy_ops_are_seen_in_functions_of_earlier_cells(kernel, opening):
    kernel.run("import asyncio")
    earlier = kernel.run(f"{opening}\ndef root(x):\n    return np.sqrt(x - 2)\noriginal = None")
    kernel.run("original = root.__code__")
    output = kernel.run("%%tensorstep\nroot(np.ones(3))")
    assert f"Born in  sqrt  at In[{earlier.number}]:3" in output.text
    assert kernel.run("root.__code__ == original").result == "True"


def test_they_are_also_seen_once_a_model_has_run(kernel):
    earlier = kernel.run("import numpy as np\ndef scale(x):\n    return np.log(x - 2)")
    output = kernel.run("""
        %%tensorstep
        import torch
        model = torch.nn.Linear(2, 2)
        model(torch.ones(2))
        model(torch.from_numpy(scale(np.ones(2, "f"))))
    """)
    assert f"Born in  log  at In[{earlier.number}]:3" in output.text


def test_with_another_magic(kernel):
    around = kernel.run("%%time\n%%tensorstep\n\nnp.log(-np.ones(2))")
    assert f"Born in  log  at In[{around.number}]:4" in around.text
    within = kernel.run("%%tensorstep\nx = np.ones(2)\n%time np.log(-x)")
    assert "in another magic were not seen" in within.text


def test_a_healthy_cell_says_what_was_checked(kernel):
    output = kernel.run("%%tensorstep\nnp.exp(np.log(np.zeros(2)))")
    assert "no harmful NaN or Inf: 3 ops checked" in output.text
    assert "ts-finding" not in output.html.partition("</style>")[2]
    assert "nothing was checked" in kernel.run("%%tensorstep\n1 + 1").text


def test_harm_stops_the_cell_and_later_cells_look_into_it(kernel):
    output = kernel.run(TRAINING.format(""))
    assert output.status == "error"
    assert output.error == f"HarmError: NaN reached the loss at step 0 (In[{output.number}]:6)."
    assert output.text.count(f"Born in  sqrt  at In[{output.number}]:6") == 1
    assert kernel.run("finished, bool(model.weight.isfinite().all())").result == "(False, True)"
    assert "sub:0  float32[2]" in kernel.run("%tensorstep pt sub").text
    assert "6 | loss = " in kernel.run(f"%tensorstep ps In[{output.number}]").text


def test_keep_going_and_commands(kernel):
    output = kernel.run(TRAINING.format("--keep-going -c 'lt -t sqrt$'"))
    assert output.status == "ok"
    assert output.text.count("Born in  sqrt") == 1
    assert "<table" in output.html
    assert kernel.run("finished").result == "True"


def test_a_filter_stops_the_cell(kernel):
    output = kernel.run("%%tensorstep -f 'max > 4'\nnp.ones(2) * 5\nprint('reached')")
    assert "A tensor passed max > 4" in output.text
    assert (output.status, output.printed) == ("error", "")


def test_a_breakpoint_takes_commands_in_the_input_box(kernel):
    cell = "%%tensorstep --break log\nx = np.ones(2) - 2\ny = np.log(x)\n(y * 2 + 1).tolist()"
    output = kernel.run(cell, typed=["nonsense", "inject sub np.ones(2)", "step", "", "cont"])
    assert [f"Paused before {op}" in output.text for op in ("log", "mul", "add")] == [True] * 3
    assert "no command named 'nonsense'" in output.printed
    assert output.result == "[1.0, 1.0]"
    unattended = kernel.run(cell)
    assert (unattended.status, unattended.result) == ("error", None)


def test_an_error_has_the_traceback_of_the_cell_alone(kernel):
    output = kernel.run("%%tensorstep\na = np.ones(3)\na @ np.ones(4)")
    assert "Operand 2 is float64[4]" in output.text
    assert f"Cell In[{output.number}], line 3" in output.error
    assert output.error.count("Cell In[") == 1
    assert "File " not in output.error
    assert kernel.run("ts.Run.current").result is None


def test_an_interrupt_ends_the_cell_and_the_watching(kernel):
    output = kernel.run("""
        %%tensorstep
        import signal
        for step in range(5):
            x = np.ones(2) + step
            if step == 2:
                signal.raise_signal(signal.SIGINT)
    """)
    assert "KeyboardInterrupt" in output.error
    assert kernel.run("step, ts.Run.current").result == "(2, None)"


def test_a_syntax_error_names_its_line(kernel):
    output = kernel.run("%%tensorstep\na = 1\nb = (")
    assert "SyntaxError" in output.error
    assert f"Cell In[{output.number}], line 3" in output.error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nope", "unrecognized arguments: --nope"),
        ("--record values", "--record needs -o"),
        ("-f has_nun", "has_nan"),
        ("--watch (", "bad regular expression"),
        ("-o mine.txt", "mine.txt exists"),
        ("-o no/such/folder.tstep", "folder.tstep"),
        ("\nawait asyncio.sleep(0)", "ts.watch()"),
    ],
)
def test_misuse_is_one_line_and_runs_nothing(kernel, options, message):
    (kernel.folder / "mine.txt").write_text("mine")
    output = kernel.run(f"%%tensorstep {options}\nprint('ran')")
    assert output.status == "error"
    assert output.printed.startswith("UsageError: ")
    assert message in output.printed
    assert output.printed.count("\n") == 1
    assert (kernel.folder / "mine.txt").read_text() == "mine"
    assert kernel.run("ts.Run.current").result is None


def test_it_takes_the_options_of_run(kernel):
    output = kernel.run("%%tensorstep --harmless log --memory-budget 1M\nnp.log(np.zeros(2))")
    assert "no harmful" in output.text


def test_a_broken_option_of_a_plugin_does_not_cost_the_cell(kernel):
    hook = "def tensorstep_cli(): return [ts.RunOption('--bad', lambda parser: 1 / 0)]"
    kernel.run(f"@ts.register\n{hook}")
    output = kernel.run("%%tensorstep\n6 * 7")
    kernel.run("ts.unregister('tensorstep_cli')")
    assert output.result == "42"
    assert "--bad of tensorstep_cli" in output.printed

"""`tensorstep run` and plain Python, side by side."""

import os
import signal

import pytest

IDENTITY = """
    import sys, __main__
    print(sys.argv, sys.path[0], __name__, __file__, __package__, getattr(__spec__, "name", None))
    print(sorted(vars(__main__)), __main__.__dict__ is globals(), input())
"""
PROGRAMS = {
    "exit status": "import sys; print('out'); sys.exit(7)",
    "exit message": "raise SystemExit('no data')",
    "atexit": "import atexit; atexit.register(print, 'last'); print('first')",
    "traceback": """
        def inner(items):
            return (items
                    .get("a")[3] + 1)
        try:
            inner({"a": []})
        except IndexError as error:
            raise ValueError("bad") from error
    """,
    "syntax error": "print('a'\nx = = 1",
    "warnings": """
        import warnings
        import numpy as np
        for _ in range(3):
            x = np.nan_to_num(np.ones(2) / 0)
            warnings.warn("mine")
        print("a" is 1)
    """,
    "frames": """
        import sys
        import numpy as np, pandas as pd
        class Base:
            def size(self): return 1
        class Child(Base):
            __hidden = 2
            def size(self):
                limit, table = 1, pd.DataFrame({"a": np.arange(3)})
                table.loc[0, "a"] += self.__hidden
                print(sorted(locals()), sys._getframe().f_code.co_name, table.query("a > @limit"))
                return super().size() + 1
        print(Child().size())
    """,
    "order of evaluation": """
        import numpy as np
        def say(text, value):
            print(text)
            return value
        class Box: items = np.zeros(3)
        say("box", Box).items[say("index", 1)] += say("amount", 2)
        say("array", Box.items)[say("slice", slice(2))] = say("value", 5)
        print(Box.items, [name for name in globals() if "tensorstep" in name])
    """,
    "resize": "import numpy as np\nx = np.arange(3) * 2\nx.resize(5)\nprint(x)",
    "deep recursion": """
        import sys
        sys.setrecursionlimit(200_000)
        class Node:
            def depth(self, n): return n and 1 + self.depth(n - 1)
        print(Node().depth(100_000))
    """,
    "random numbers": """
        import random, numpy as np
        random.seed(1); np.random.seed(1)
        print(np.nan_to_num(np.log(np.random.rand(3) * 0)), np.random.rand(), random.random())
    """,
    "thread count": """
        import os
        os.environ["OMP_NUM_THREADS"] = "2"
        import numpy, threadpoolctl
        print([pool["num_threads"] for pool in threadpoolctl.threadpool_info()])
    """,
    "processes": """
        import multiprocessing, numpy as np
        def work(n): return float(np.ones(n).sum())
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(work, [1, 2]))
    """,
}


def theirs(ran):
    return [line for line in ran.err.splitlines() if not line.startswith("tensorstep:")]


def assert_same(shell, *command, **options):
    plain, ran = shell.python(*command, **options), shell.tensorstep("run", *command, **options)
    assert (ran.status, ran.out, theirs(ran)) == (plain.status, plain.out, theirs(plain))
    return ran


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_does_not_notice(shell, name):
    assert_same(shell, shell.write("program.py", PROGRAMS[name]).name)


@pytest.mark.parametrize(
    "command",
    [["dir é/main.py"], ["-m", "package.tool"], ["-m", "package"], ["folder"]],
    ids=" ".join,
)
def test_the_program_finds_itself_where_python_puts_it(shell, command):
    for path in ("dir é/main.py", "package/tool.py", "package/__main__.py", "folder/__main__.py"):
        shell.write(path, IDENTITY)
    shell.write("package/__init__.py", "")
    assert "typed" in assert_same(shell, *command, "-o", "x", "--help", "--", input="typed\n").out


def test_ctrl_c_without_a_terminal_ends_by_the_signal(shell):
    shell.write("program.py", "raise KeyboardInterrupt")
    assert assert_same(shell, "program.py").status == -signal.SIGINT


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("# x", "# coding: latin-1").encode("latin-1"),
        lambda text: text.replace("    ", "\t").rstrip().encode(),
    ],
    ids=["windows", "latin-1", "tabs"],
)
def test_a_script_as_editors_save_it_gets_the_same_verdict(shell, saved):
    text = "# x\nimport numpy as np\nif True:\n    é = np.sqrt(-np.ones(2))\nprint(é)\n"
    (shell.folder / "my script.py").write_bytes(saved(text))
    ran = shell.run(shell.folder / "my script.py")
    assert (ran.outcome["culprit"]["file"], ran.outcome["culprit"]["line"]) == ("my script.py", 4)
    assert "é = np.sqrt(-np.ones(2))" in ran.err


def test_what_was_not_seen_is_said(shell):
    ran = shell.run(PROGRAMS["processes"])
    assert "no tensor op was seen" in ran.err and "child processes" in ran.err
    threaded = """
        import threading, numpy as np
        x = np.zeros(2)
        worker = threading.Thread(target=lambda: np.log(x))
        worker.start(); worker.join()
    """
    assert "in what was seen" in shell.run(threaded).err


def test_a_change_of_directory_does_not_move_the_outputs(shell):
    os.mkdir(shell.folder / "elsewhere")
    program = "import os, numpy as np; os.chdir('elsewhere'); np.ones(2)"
    assert "ones:0" in shell.run(program, "-o", "a.tstep", "-c", "lt").out
    assert not os.listdir(shell.folder / "elsewhere")

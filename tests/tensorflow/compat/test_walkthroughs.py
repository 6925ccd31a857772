"""The page for people from tfdbg and tdb: its transcripts and code are run."""

import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pexpect
import pytest
import tensorflow as tf

import tensorstep.tdb as tdb
import tensorstep.tfdbg as tf_debug

v1 = tf.compat.v1
ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/from-tfdbg-and-tdb.md").read_text()
PROMPT = "tensorstep> "


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("number", [0, 1], ids=["softmax", "fibonacci"])
def test_a_walkthrough_shows_what_the_page_says(number, monkeypatch, capsys):
    command, *lines = blocks("console")[number].splitlines()
    typed = (line for line in lines if line.startswith(PROMPT))

    def echoing_input():
        print(line := next(typed))
        return line.removeprefix(PROMPT)

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("builtins.input", echoing_input)
    monkeypatch.setattr("sys.argv", command.split()[2:])
    runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
    shown = iter(" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    for line in (line for line in lines if line != "..."):
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        assert any(re.fullmatch(pattern, actual) for actual in shown), line


def test_the_code_on_the_page_runs(session):
    _, stepping, debugging = blocks("python")
    weights = tf.Variable(tf.ones((256, 4)))
    loss = tf.reduce_sum(tf.identity(weights, name="logits"))
    train = v1.train.GradientDescentOptimizer(1).minimize(loss)
    session.run(weights.initializer)
    names = {"np": np, "tf": tf, "v1": v1, "tdb": tdb, "tf_debug": tf_debug, "sess": session}
    names |= {"loss": loss, "train": train, "feed_dict": {}}
    names |= {"x": v1.placeholder(tf.int32), "y": v1.placeholder(tf.int32)}
    exec(stepping + debugging, names)
    assert (names["loss_value"], names["status"], names["result"]) == (0, tdb.FINISHED, [-5])


def test_on_a_terminal_names_complete_and_an_alarm_is_red(tmp_path):
    program = [str(ROOT / "examples/softmax.py"), "--debug"]
    environment = os.environ | {"TERM": "dumb", "FORCE_COLOR": "1"}
    environment.pop("NO_COLOR", None)
    with pexpect.spawn(
        sys.executable, program, cwd=tmp_path, env=environment, encoding="utf-8", timeout=60
    ) as child:
        child.expect_exact(PROMPT)
        child.sendline("run -f has_inf_or_nan")
        child.expect(r"\x1b\[[\d;]*31[\d;]*m--- run-end: run #5")
        child.expect_exact(PROMPT)
        child.sendline("pt cross_entropy/Softm\t")
        child.expect(r"Softmax:0.{0,20}float32\[256, 4\]")
        child.expect_exact(PROMPT)
        child.sendeof()
        child.expect_exact("step 9: loss nan")
        child.expect(pexpect.EOF)
    assert child.exitstatus == 0

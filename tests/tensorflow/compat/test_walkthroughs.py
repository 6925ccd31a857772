"""The page for people from tfdbg and tdb: its transcripts and code are run."""

import os
import runpy
import sys

import numpy as np
import pexpect
import pytest
import tensorflow as tf

import tensorstep.tdb as tdb

from ...manual.transcripts import PROMPT, ROOT, assert_shows, blocks_of, sessions_in  # noqa: TID252

v1 = tf.compat.v1
PAGE = "docs/from-tfdbg-and-tdb.md"


@pytest.mark.parametrize("block", blocks_of(PAGE, "console"), ids=["softmax", "fibonacci"])
def test_a_walkthrough_is_true(block, monkeypatch, capsys):
    """In this process, which has imported TensorFlow already."""
    (turns,) = sessions_in(block.text)
    typed, shown = (turn.typed for turn in turns[1:]), []

    def answer():
        shown.append(capsys.readouterr().out)
        return next(typed)

    monkeypatch.chdir(ROOT / "examples")
    monkeypatch.setattr("builtins.input", answer)
    monkeypatch.setattr("sys.argv", turns[0].typed.split()[1:])
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
    for output, turn in zip([*shown, capsys.readouterr().out], turns, strict=True):
        assert_shows(output, turn.listed)


def test_the_code_on_the_page_runs(session):
    weights = tf.Variable(tf.ones((256, 4)))
    loss = tf.reduce_sum(tf.identity(weights, name="logits"))
    train = v1.train.GradientDescentOptimizer(1).minimize(loss)
    session.run(weights.initializer)
    names = {"np": np, "tf": tf, "v1": v1, "sess": session}
    names |= {"loss": loss, "train": train, "feed_dict": {}}
    names |= {"x": v1.placeholder(tf.int32), "y": v1.placeholder(tf.int32)}
    exec("".join(block.text for block in blocks_of(PAGE, "python")), names)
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

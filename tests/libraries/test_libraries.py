"""Programs that stand on other people's code: transformers and Lightning."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent
EVERYTHING = {
    "gradient_accumulation_steps": 2, "bf16": True, "gradient_checkpointing": True,
    "eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2,
    "save_only_model": True, "max_steps": 2, "dataloader_num_workers": 1,
}  # fmt: skip
MIXED = {"precision": "bf16-mixed", "accumulate_grad_batches": 2, "gradient_clip_val": 1}


@pytest.fixture(scope="module")
def launcher():
    command, pipe = [sys.executable, HERE / "launcher.py"], subprocess.PIPE
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NO_COLOR": "1"}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        yield process


@pytest.fixture
def launch(launcher, tmp_path):
    def launch(*words):
        print(json.dumps(list(map(str, (tmp_path, *words)))), file=launcher.stdin, flush=True)
        status = int(launcher.stdout.readline())
        out, err = ((tmp_path / name).read_text() for name in ("out", "err"))
        return SimpleNamespace(status=status, out=out, err=err)

    return launch


@pytest.fixture
def run(launch, tmp_path):
    def run(name, options, *flags):
        ran = launch("tensorstep", "run", "--json", "o.json", *flags, *program(name, options))
        ran.outcome = json.loads((tmp_path / "o.json").read_text())
        assert not [gap for gap in ran.outcome["gaps"] if "child processes" not in gap]
        return ran

    return run


def program(name, options):
    return [HERE / "programs" / f"{name}.py", *([json.dumps(options)] if options else [])]


def line_marked(name, mark):
    lines = program(name, None)[0].read_text().splitlines()
    [number] = [number for number, text in enumerate(lines, 1) if text.endswith(f"# {mark}")]
    return number


def results(out):
    """The lines that hold losses or tokens, and no timings."""
    found = [line for line in out.splitlines() if line.startswith(("losses", "[["))]
    assert found, out
    return found


@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("finetune", EVERYTHING, 2),
        ("generate", {}, 12),
        ("models", {}, 4),
        ("lit", {}, 8),
        ("lit", MIXED, 4),
    ],
)
def test_a_healthy_run_raises_no_alarm_and_gives_the_same(launch, run, name, options, steps):
    ran, plain = run(name, options), launch(*program(name, options))
    assert (ran.status, ran.outcome["culprit"], ran.outcome["steps"]) == (0, None, steps), ran.err
    assert ran.outcome["absorbed"] > 0
    assert results(ran.out) == results(plain.out)


def test_the_same_holds_where_the_libraries_are_imported_during_the_run(launch, shell):
    [path] = program("finetune", None)
    ran = shell.run(path)
    assert (ran.status, ran.outcome["steps"], ran.outcome["gaps"]) == (0, 3, []), ran.err
    assert results(ran.out) == results(launch(path).out)


@pytest.mark.parametrize(
    ("name", "options", "mark", "phase", "step", "harm"),
    [
        ("finetune", EVERYTHING | {"fault": "loss"}, "loss", "forward", 1, "loss"),
        ("finetune", {"fault": "loss", "optim": "adafactor"}, "loss", "forward", 1, "loss"),
        ("finetune", {"fault": "gradient"}, "gradient", "backward", 0, "parameter"),
        ("generate", {"fault": "temperature"}, "temperature", "forward", 0, "error"),
        ("lit", {"fault": "loss"}, "loss", "forward", 2, "loss"),
        ("lit", MIXED | {"fault": "gradient"}, "gradient", "backward", 0, "parameter"),
    ],
)
def test_a_planted_fault_gets_its_line(run, name, options, mark, phase, step, harm):
    ran = run(name, options)
    culprit = ran.outcome["culprit"] or {}
    found = [culprit.get(key) for key in ("line", "phase", "step", "library")]
    assert found == [line_marked(name, mark), phase, step, None], ran.err
    assert (ran.status, ran.outcome["harm"]) == (3, harm)


@pytest.mark.parametrize(
    ("fault", "file", "text"),
    [
        ("labels", "transformers/loss/loss_utils.py", "/ num_items_in_batch"),
        ("norm", "transformers/models/gpt2/modeling_gpt2.py", "self.ln_2("),  # by way of torch.nn
    ],
)
def test_a_librarys_line_shows_under_the_users(run, launch, fault, file, text):
    ran = run("finetune", {"fault": fault}, "-o", "a.tstep")
    culprit = ran.outcome["culprit"]
    assert (culprit["line"], culprit["library"]["file"]) == (line_marked("finetune", "model"), file)
    for shown in (ran.err, launch("tensorstep", "open", "a.tstep", "-c", "why").out):
        assert shown.index("# model") < shown.index(f"{file}:") < shown.index(text)

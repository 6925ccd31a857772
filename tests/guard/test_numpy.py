"""ts.guard on NumPy, and what it refuses."""

import linecache

import numpy as np
import pytest

import tensorstep as ts


def batches(count, bad=None):
    made = [np.full((4, 3), 2.0 + index) for index in range(count)]
    if bad is not None:
        made[bad][1, 1] = -1
    return made


def assert_blames(caught, op, step, harm):
    verdict = caught.value.verdict
    assert verdict.culprit, str(caught.value)
    assert (verdict.culprit.op, verdict.culprit.step, verdict.step) == (op, step, step)
    assert verdict.harm == harm
    assert "# culprit" in linecache.getline(__file__, verdict.culprit.line)


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("style", ["in place", "rebound", "returns nothing"])
def test_weights_are_put_back(style):
    weights = {"w": np.ones(3)}

    @ts.guard
    def step(x):
        features = np.log(x)  # culprit
        error = features @ weights["w"]
        if style == "rebound":
            weights["w"] = weights["w"] - 0.01 * error @ features
        else:
            weights["w"] -= 0.01 * error @ features
        return None if style == "returns nothing" else float((error**2).mean())

    data = batches(6, bad=4)
    for x in data[:4]:
        step(x)
    before = weights["w"].tolist()
    with pytest.raises(ts.HarmError) as caught:
        step(data[4])
    assert_blames(caught, "log", 4, "parameter" if style == "returns nothing" else "loss")
    assert weights["w"].tolist() == before
    step(data[5])


def functional(w, x):
    features = np.sqrt(x)  # culprit
    return w - 0.01 * features.mean(0), (features @ w).mean()


def test_a_caller_that_branches_is_stopped_once_it_goes_on_with_the_bad_state():
    step, w, history = ts.guard(functional), np.ones(3), []

    def train(w):
        for index, x in enumerate(batches(5, bad=2)):
            w, loss = step(w, x)
            if index % 2:
                history.append(loss)

    with pytest.raises(ts.HarmError) as caught:
        train(w)
    assert_blames(caught, "sqrt", 2, "loss")


def test_a_caller_may_drop_a_bad_update():
    step, w = ts.guard(functional), np.ones(3)
    for x in batches(5, bad=2):
        new, loss = step(w, x)
        if np.isfinite(loss):
            w = new
    assert np.isfinite(w).all()


def test_an_infinite_loss_is_harm_although_the_update_is_finite():
    w = np.ones(3)

    @ts.guard
    def step(p):
        w[:] -= 0.1 * p
        return -np.log(p).mean()  # culprit

    step(np.full(3, 0.5))
    with pytest.raises(ts.HarmError) as caught:
        step(np.zeros(3))
    assert_blames(caught, "log", 1, "loss")


def test_its_own_generator_draws_the_same_again_and_then_moves_on():
    generator, twin = np.random.default_rng(0), np.random.default_rng(0)
    step = ts.guard(lambda: np.log(generator.normal(2.0, size=4)).sum())  # culprit
    with pytest.raises(ts.HarmError) as caught:
        [step() for _ in range(100)]
    assert_blames(caught, "log", caught.value.verdict.step, "loss")
    twin.normal(size=4 * (caught.value.verdict.step + 1))
    assert generator.random() == twin.random()


def test_masks_gaps_and_marks_are_no_harm():
    notes = np.zeros(3)

    @ts.guard
    def step(index, x):
        notes[index] = np.nan
        return np.nanmean(x), x * 2, np.where(np.eye(2), 0, -np.inf), {"recall": np.nan}

    for index in range(3):
        assert step(index, np.array([1.0, np.nan]))[0] == 1
    assert np.isnan(notes).all()


def test_it_says_when_it_finds_nothing_to_check(capsys):
    step = ts.guard(lambda: None)
    step(), step(), step(), step()
    assert capsys.readouterr().err.count("finds nothing to check") == 1


class Foreign:
    __module__ = "otherlib.core"

    def __dlpack__(self):
        raise NotImplementedError


def steps():
    yield


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ts.guard(3), "takes a function, not int"),
        (lambda: ts.guard(steps), "generator"),
        (lambda: ts.guard(lambda x: x)(Foreign()), "tensors of otherlib"),
    ],
)
def test_what_cannot_be_guarded_is_refused_by_name(action, message):
    with pytest.raises(ts.TensorstepError, match=message):
        action()

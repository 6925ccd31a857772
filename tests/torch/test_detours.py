"""Ops that run out of the dispatch mode's sight, so that their results stay exact."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tensorstep as ts


def gradients(x):
    x = x.clone().requires_grad_()
    total = checkpoint(lambda x: x.cumprod(0).prod(), x, use_reentrant=False)
    (first,) = torch.autograd.grad(total, x, create_graph=True)
    return first, *torch.autograd.grad(first.sum(), x)


def test_gradients_are_exact_under_checkpoints_and_to_second_order():
    x = torch.linspace(0.7, 1.3, 12)
    with ts.watch() as run:
        seen = gradients(x)
    assert all(map(torch.equal, seen, gradients(x))) and not run.outcome.gaps


def test_a_birth_in_such_a_gradient_is_blamed():
    weight = torch.nn.Parameter(torch.tensor([1e-30, 1e30, 1e30]))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    with pytest.raises(ts.HarmError) as raised, ts.watch():
        weight.prod().backward()
        optimizer.step()
    culprit = raised.value.verdict.culprit
    assert (culprit.tensor, culprit.phase) == ("prod_backward:0", "backward")


def test_watching_goes_on_after_such_a_gradient_raises():
    matrix = torch.randn(3, 3, dtype=torch.complex64, requires_grad=True)
    with ts.watch() as run:
        with pytest.raises(RuntimeError, match="ill-defined"):
            torch.linalg.eig(matrix).eigenvectors.imag.sum().backward()
        before = run.outcome.ops
        matrix.exp()
        assert run.outcome.ops == before + 1


def test_singular_values_are_exact_in_a_nested_run():
    matrix = torch.randn(40, 30, generator=torch.Generator().manual_seed(0))
    with ts.watch(), ts.watch():
        seen = torch.linalg.svdvals(matrix)
    assert torch.equal(seen, torch.linalg.svdvals(matrix))


def test_a_tensor_with_more_axes_than_numpy_allows_is_checked():
    with ts.watch() as run:
        torch.zeros([1] * 65).log().exp()
    assert len(run.outcome.absorbed) == 1 and not run.outcome.gaps

"""torch's own OpInfo samples, plain and under ts.watch: bitwise the same results and gradients.

    python tests/transparency/torch_samples.py [PATTERN]

Not compared are samples that differ between two plain runs.
"""

import re
import sys
import warnings
from contextlib import nullcontext, suppress
from itertools import islice, product

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import tensorstep as ts

SAMPLES = {torch.float32: 60, torch.bfloat16: 4, torch.complex64: 4, torch.int64: 4}  # of each op
UNSTEADY = re.compile("empty|lstsq")  # these differ between plain runs, but not every time


def samples(pattern):
    for op in (op for op in op_db if re.match(pattern, op.name) and not UNSTEADY.search(op.name)):
        for (dtype, most), trains in product(SAMPLES.items(), [False, True]):
            supported = op.supported_backward_dtypes if trains else op.supported_dtypes
            if dtype in supported("cpu"):
                torch.manual_seed(0)
                for sample in islice(op.sample_inputs("cpu", dtype, requires_grad=trains), most):
                    yield f"{op.full_name} {dtype}{' backward' * trains}", op, sample
        for wrong in op.error_inputs("cpu") if op.error_inputs_func else ():
            yield f"{op.full_name} error", op, wrong.sample_input


def apply(op, sample):
    """The results and the gradients, or the kind of error."""

    def fresh(item):
        if not isinstance(item, torch.Tensor) or not item.is_leaf or item.layout != torch.strided:
            return item
        return item.detach().clone().requires_grad_(item.requires_grad)

    torch.manual_seed(0)
    first, args, kwargs = given = tree_map(fresh, (sample.input, sample.args, sample.kwargs))
    try:
        results = tree_leaves(op(first, *args, **kwargs))
        sources, ends = (
            [x for x in items if getattr(x, "requires_grad", False)]
            for items in (tree_leaves(given), results)
        )
        if ends and sources:
            seeds = [torch.full_like(end, 0.37) for end in ends]
            results += torch.autograd.grad(ends, sources, seeds, allow_unused=True)
    except Exception as error:
        return [type(error).__name__]
    return results


def fingerprint(item):
    if not isinstance(item, torch.Tensor):
        return repr(item)
    flat = item.detach().to_dense().flatten()
    plain = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
    return item.dtype, item.shape, hash(plain.view(torch.uint8).numpy().tobytes())


def run(cases, context):
    results = []
    with suppress(ts.HarmError), context as watched:
        if watched:
            watched.settings.keep_going = True  # samples hold NaN on purpose
        results += [apply(op, sample) for _, op, sample in cases]
    assert len(results) == len(cases)
    return [list(map(fingerprint, result)) for result in results], watched


def main(pattern=""):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = list(samples(pattern))
    (plain, _), (again, _) = run(cases, nullcontext()), run(cases, nullcontext())
    seen, watched = run(cases, ts.watch())
    rows = zip(cases, plain, again, seen, strict=True)
    differing = [case[0] for case, one, other, ours in rows if one == other != ours]
    unchecked = [gap for gap in watched.outcome.gaps if "could not be checked" in gap]
    print(*dict.fromkeys(differing), *unchecked, sep="\n")
    print(f"{len(cases)} samples, {watched.outcome.ops} ops, {len(differing)} differences")
    return bool(differing or unchecked)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

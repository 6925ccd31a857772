from __future__ import annotations

import tensorstep as ts


@ts.hookimpl
def tensorstep_filters() -> list[ts.Filter]:
    return [ts.Filter("mostly_negative", mostly_negative, help="Over half is below 0.")]


def mostly_negative(tensor: ts.Tensor) -> bool:
    if not tensor.dtype.startswith(("float", "bfloat", "int")):
        return False
    value = tensor.value()
    return bool((value < 0).sum() > value.size / 2)

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

import tensorstep as ts


@ts.hookimpl
def tensorstep_commands() -> list[ts.Command]:
    summary = "Show the largest values of a tensor."
    return [ts.Command("top", top, summary, arguments=arguments, complete=ts.tensor_names)]


@dataclass
class Top:
    tensor: str
    largest: list[float]


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tensor")
    parser.add_argument("-k", type=int, default=3, help="how many (default: 3)")


def top(session: ts.Session, args: Namespace) -> Top:
    if args.k < 1:
        raise ts.TensorstepError("-k must be at least 1")
    tensor = session.trace.executions(args.tensor).latest()
    values = tensor.value().astype(float).ravel()
    values = values[values == values]  # without NaN
    values.sort()
    return Top(tensor.name, values[::-1][: args.k].tolist())

"""The commands on the traces of several ranks."""

import numpy as np
import pytest

from tensorstep.core.session import Session
from tensorstep.core.trace.merging import MergedTrace
from tensorstep.core.verdict import Outcome


@pytest.fixture
def job(new_bench):
    """Four ranks, of which rank 2 makes a NaN."""
    parts = {}
    for rank in (0, 1, 2, 10):
        part = new_bench()
        part.fields["info"] = {"rank": str(rank)}
        part.add("x", [rank])
        part.add("loss", [np.nan if rank == 2 else 0.0], reads=[0])
        parts[f"rank{rank}"] = part.trace
    whole = new_bench()
    trace = MergedTrace(parts)
    trace.outcome = Outcome()
    whole._session = Session(whole.registry, trace, script=[])
    return whole


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [("1", [1]), ("10,0", [0, 10]), ("1:10", [1, 2]), ("2:", [2, 10]), (":1,2", [0, 2])],
)
def test_lt_selects_ranks(job, ranks, expected):
    tensors = job.data(f"lt --rank {ranks} -n x")["tensors"]
    assert [tensor["stats"]["max"] for tensor in tensors] == expected


def test_a_filter_counts_within_the_ranks(job):
    assert job("lt --rank 0:2 -f has_nan").startswith("0 of 4 tensors")
    assert "rank2:loss:0" in job("lt --rank 2 -f has_nan")


def test_a_rank_that_is_not_there_is_not_called_clean(job, bench):
    assert (
        job.error("lt --rank 0,3 -f has_nan") == "there is no rank 3; the trace holds 0, 1, 2, 10"
    )
    for text in ("one", "-1", "1,", "''"):
        assert "--rank takes numbers" in job.error(f"lt --rank {text}")
    bench.add("x")
    assert bench.names("lt --rank 0") == ["x:0"]
    assert "the trace holds 0" in bench.error("lt --rank 1")


def test_links_stay_within_their_rank(job):
    pending, seen = ["lt --rank 2", "summary", "li -r rank2:loss", "path rank2:loss"], set()
    while pending:
        seen.add(line := pending.pop())
        job(line)
        links = {
            span.link for spans in job.session.execute(line).document.lines() for span in spans
        }
        pending += {link for link in links - seen if link and link.startswith(("pt", "ni"))}
    links = {line for line in seen if line.startswith(("pt", "ni"))}
    assert len(links) == 4
    assert all(" rank2:" in link for link in links)

"""How a slowdown is measured and judged."""

import contextlib
import io
import statistics
import time

WARM_UP = 2  # the first steps from a line compile, and name its ops


def seconds_per_step(step, steps, context=None, clock=time.perf_counter, warm_up=WARM_UP):
    """The mean, so that work which is done only now and then counts too."""
    with contextlib.redirect_stderr(io.StringIO()), context or contextlib.nullcontext():
        for number in range(-warm_up, steps):
            if not number:
                start = clock()
            step()
        return (clock() - start) / steps


def slowdowns(title, measure, modes, rounds):
    """Each mode against "plain" of the same round, so that drift hits both alike; the median."""
    times = [{mode: measure(mode) for mode in ("plain", *modes)} for _ in range(rounds)]
    print(f"{title}: plain {statistics.median(each['plain'] for each in times) * 1000:.2f} ms")
    return {mode: statistics.median(each[mode] / each["plain"] for each in times) for mode in modes}


def judged(figure, most):
    return f"target {most:g}: {'met' if figure <= most else 'MISSED'}" if most else ""


def show(ratios, targets):
    for mode, ratio in ratios.items():
        print(f"  {mode:22}{ratio:7.2f}x  {judged(ratio, targets.get(mode))}", flush=True)


def show_share(ratios, ours, peer, most=None):
    """What we add, as a share of what the peer adds."""
    share = (ratios[ours] - 1) / (ratios[peer] - 1)
    figures = f"{ratios[ours]:7.2f}x  {peer} {ratios[peer]:.2f}x  adds {share:.2f} of it"
    print(f"  {ours:22}{figures}  {judged(share, most)}", flush=True)

"""How long `tensorstep report` takes on large traces with a verdict, and how large its page is.

    python benchmarks/report.py [--folder DIR]

Times are the best of three, as whole processes. The exit status is 1 if a page exceeds 5 MB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import CHAIN, SITES, STEPS, model_sites, verdict_on, write_steps

LIMIT = 5_000_000  # bytes
TRACES = {
    "million": (f"{SITES * STEPS:,} ops at {SITES:,} sites", SITES, STEPS),
    "wide": (f"{CHAIN * 10:,} ops at {CHAIN:,} sites", CHAIN, 10),
}


def measure(trace, page):
    start = time.perf_counter()
    command = [sys.executable, "-m", "tensorstep", "report", trace, "-o", page, "--force"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="keep the traces and pages here")
    kept, missed = parser.parse_args().folder, False
    with tempfile.TemporaryDirectory() as temporary:
        folder = kept or Path(temporary)
        folder.mkdir(exist_ok=True)
        for name, (title, sites, steps) in TRACES.items():
            trace, page = folder / f"{name}.tstep", folder / f"{name}.html"
            if not trace.exists():
                model = model_sites(sites)
                write_steps(trace, model, steps, verdict_on(model, steps))
            seconds = min(measure(trace, page) for _ in range(3))
            size = page.stat().st_size
            missed |= size > LIMIT
            verdict = f"target {LIMIT / 1e6:g} MB{', MISSED' * (size > LIMIT)}"
            print(f"{title:36}{seconds:6.2f} s {size / 1e6:6.2f} MB  {verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

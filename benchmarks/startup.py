"""Start-up time, alone and with 20 plugins that do nothing: python benchmarks/startup.py"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import judged

HELP_TARGET = 150  # ms
PLUGINS_TARGET = 30  # ms more
PLUGINS = 20
IDLE = "import tensorstep as ts\n" + "".join(
    f"\n@ts.hookimpl\ndef tensorstep_{hook}():\n    return None\n"
    for hook in ("filters", "commands", "cli", "insert_watches", "backends", "render", "run_start")
)
LOOP = """
import time
import numpy as np
x, start = np.ones(4), time.perf_counter()
for _ in range(5000):
    x = x * 1.0
print((time.perf_counter() - start) / 5000 * 1e6)
"""


def install_idle_plugins(site):
    for name in (f"idle_{number}" for number in range(PLUGINS)):
        (info := site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[tensorstep]\n{name} = {name}\n")
        (site / f"{name}.py").write_text(IDLE)


def tensorstep(words, folder, site):
    """The milliseconds that it took, and what it printed."""
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "tensorstep", *words]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return (time.perf_counter() - start) * 1000, done.stdout.decode()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = folder / "bare", folder / "crowded"
        install_idle_plugins(sites[1])
        (folder / "empty.py").touch()
        (folder / "loop.py").write_text(LOOP)
        assert tensorstep(["plugins"], folder, sites[1])[1].count("\nidle_") == PLUGINS

        def medians(words, figure):
            # Interleaved, so that drift hits both alike.
            pairs = [[figure(*tensorstep(words, folder, s)) for s in sites] for _ in range(rounds)]
            return [statistics.median(column) for column in zip(*pairs, strict=True)]

        for words in (["--help"], ["run", "empty.py"]):
            bare, crowded = medians(words, lambda ms, out: ms)
            print(f"tensorstep {' '.join(words)}: {bare:.0f} ms", end=" ")
            print(judged(bare, HELP_TARGET) if words == ["--help"] else "")
            added = crowded - bare
            print(f"  {PLUGINS} plugins add {added:.1f} ms {judged(added, PLUGINS_TARGET)}")
        bare, crowded = medians(["run", "loop.py"], lambda ms, out: float(out))
        print(f"one NumPy op in a loop: {bare:.1f} us, and {crowded:.1f} us with the plugins")


if __name__ == "__main__":
    main()

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example_gives_the_verdict_that_the_readme_shows(shell):
    shell.write("examples/clusters.py", (ROOT / "examples/clusters.py").read_text())
    ran = shell.tensorstep("run", "examples/clusters.py")
    shown = (ROOT / "README.md").read_text().split("```\n")[3]
    assert shown.startswith("The loop ended") and shown in ran.err
    assert ran.status == 3

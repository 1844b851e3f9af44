import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_drill_stages_a_scenario_and_reports_it(server):
    command = [sys.executable, "-m", "benchmarks.drill", "--server", "mserve", "archive-check"]
    done = server.run(*command, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("1 of 1 held\n")

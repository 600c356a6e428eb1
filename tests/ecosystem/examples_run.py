"""Helper that runs a training example."""

import re

from helpers import ROOT, run_python


def assert_example_learns(example, *arguments, min_win_percent=0):
    """Assert that the trained interval is above the untrained interval and `min_win_percent`."""
    stdout = run_python(ROOT / "examples" / example, *arguments).stdout
    print(stdout)
    (_, untrained_upper), (trained_lower, _) = re.findall(r"\(([\d.]+)% to ([\d.]+)%\)", stdout)
    assert float(trained_lower) > max(float(untrained_upper), min_win_percent)

import re

import pytest

from tests.snapshots.make import COMMANDS, HERE, outputs

NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_what_it_printed(name):
    """Words must be the same, and numbers too but for rounding error."""
    found, kept = outputs(name), (HERE / f"{name}.txt").read_text("utf-8")
    words = [
        [" ".join(NUMBER.sub("#", line).split()) for line in text.splitlines()]
        for text in (found, kept)
    ]
    assert words[0] == words[1]
    numbers = [[float(each) for each in NUMBER.findall(text)] for text in (found, kept)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-5, abs=1e-6)

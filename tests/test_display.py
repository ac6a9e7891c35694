import pytest

import bayesstrata as bs
from bayesstrata.core.display import number

LABELS = ["<script>alert(1)</script>", "[bold]x[/bold]", "$x$", "=cmd()", "a/b", "東京", "\x1b[2J"]


@pytest.fixture
def fit():
    return bs.Model1(bs.Strata(range(7), [1] * 7, label=LABELS)).exact()


def test_labels_stay_text_in_the_terminal(fit):
    assert all(label in str(fit) for label in LABELS[:-1])
    assert "\x1b" not in str(fit)


def test_labels_stay_text_in_a_notebook(fit):
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [(15.8749, 0.5355, "15.875"), (1e9 + 0.25, 0.5, "1000000000.250"),
     (1.58749e-11, 5e-13, "1.5875e-11"), (-1e-9, 1, "0.00"), (0.0, 0, "0")],
)  # fmt: skip
def test_numbers_show_the_digits_that_their_spread_supports(value, spread, text):
    assert number(value, spread) == text

"""The one look of the package's plots.

Decorate a plotting function with `@styled()` and start it with `new_figure`. Inside, all text is
literal, so that a label such as `$x$` is drawn as typed; write Greek letters as Unicode.
"""

import io
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter, StrMethodFormatter
from numpy.typing import ArrayLike, NDArray

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
POSTERIOR = "#0072B2"  # what the model says: posteriors, pooled estimates, our results
DIRECT = "#D55E00"  # what the data say alone: direct estimates, no pooling
ACCENT = "#009E73"  # a third thing: a target, the truth, an exact answer
PRIOR = "#CC79A7"
INK = "#222222"
MUTED = "#767676"  # reference lines and context
FAINT = "#E8E8E8"  # grids, bands and empty cells
SERIES = (POSTERIOR, DIRECT, ACCENT, PRIOR, "#E69F00", "#56B4E9", INK, MUTED)

# matplotlib's own font has no Chinese, Japanese, Korean or Indic letters; these fill the gaps.
_WIDER_FONTS = ["Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "FreeSans"]
_WIDER_FONTS += ["Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"]
_INSTALLED = set(fontManager.get_font_names())

_SETTINGS: dict[Any, Any] = {
    "font.family": ["sans-serif", *(name for name in _WIDER_FONTS if name in _INSTALLED)],
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": True,
    "axes.formatter.offset_threshold": 5,  # only for as many shared digits as in 1,000,016
    "font.size": 10,
    "text.color": INK,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": False,
    "axes.prop_cycle": mpl.rcsetup.cycler(color=SERIES),
    "grid.color": FAINT,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 5,
}
_SYMBOLS = {"theta_s": "θˢ", "theta": "θ", "mu": "μ", "tau": "τ", "beta": "β", "I2": "I²"}
_SYMBOLS |= {"theta_new": "new θ", "theta_typical": "typical θ"}
_SYMBOLS |= {"tau_cluster": "τ of clusters", "mu_cluster": "μ of cluster"}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style, then put back the user's settings. Works as a decorator too."""
    with mpl.rc_context(_SETTINGS):
        yield


class Plot(Figure):
    """A Figure that pyplot does not hold, so a notebook shows it once and it is freed when done."""

    def draw(self, renderer: Any) -> None:
        with styled():  # matplotlib makes most ticks only now
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with styled():
            super().savefig(*args, **kwargs)

    def show(self, warn: bool = True) -> None:
        """Open the plot in a window."""
        import matplotlib.pyplot as plt

        plt.figure(self)
        plt.show()

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(width: float = 7.0, height: float = 4.0) -> Figure:
    """An empty figure, sized in inches. Add axes with `figure.subplots()`."""
    figure = Plot(figsize=(width, height), dpi=110, layout="constrained")
    figure.add_axobserver(_space_numbers)
    return figure


class _SpacedNumbers(ScalarFormatter):
    """Leaves out labels that would overlap. matplotlib allows about five digits for each."""

    def format_ticks(self, values: Any) -> list[str]:
        labels = super().format_ticks(values)
        if len(values) < 2 or not isinstance(self.axis, Axis):
            return labels
        axes = self.axis.axes
        points = 72 * axes.bbox.width / axes.figure.dpi
        room = points * abs((values[1] - values[0]) / np.ptp(self.axis.get_view_interval()))
        needed = 0.64 * mpl.rcParams["font.size"] * (max(map(len, labels)) + 0.5)
        step = math.ceil(needed / room) if room > 0 else 1
        middle = len(labels) // 2
        return [label if (i - middle) % step == 0 else "" for i, label in enumerate(labels)]


def _space_numbers(figure: Figure) -> None:
    for axes in figure.axes:
        if type(axes.xaxis.get_major_formatter()) is ScalarFormatter:
            axes.xaxis.set_major_formatter(_SpacedNumbers())


def symbol(label: str) -> str:
    """A row of a summary, such as "theta[North]", as it is written in a figure."""
    name, bracket, rest = label.partition("[")
    return shortened(_SYMBOLS.get(name, name) + bracket + rest)


def shortened(label: object, most: int = 32) -> str:
    """A user's label on one line, cut in the middle if it would squeeze the plot."""
    text = " ".join(str(label).split())
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)  # or the SVG is invalid
    return text if len(text) <= most else f"{text[: most - 11]}…{text[-10:]}"


def label_ticks(axis: Axis, labels: Iterable[object], most: int = 40, **text: Any) -> None:
    """Label positions 0, 1, 2, ..., keeping every k-th label when there are more than `most`."""
    labels = list(labels)
    kept = range(0, len(labels), max(1, math.ceil(len(labels) / most)))
    axis.set_ticks(kept, [shortened(labels[i]) for i in kept], parse_math=False, **text)


def label_rows(axes: Axes, labels: Collection[object]) -> NDArray[np.intp]:
    """Label rows from the top down, and return their positions."""
    label_ticks(axes.yaxis, labels)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return np.arange(len(labels))


def row_panels(figure: Figure, labels: Collection[object], count: int) -> list[Axes]:
    """Panels side by side that share a column of labels, the first label on top."""
    panels = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    label_rows(panels[0], labels)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
    return panels


def interval_rows(
    axes: Axes, limits: ArrayLike, colour: Any, marker: str = "o", at: Any = None, label: str = ""
) -> None:
    """A line and a point for each row of (lower, centre, upper), at 0, 1, 2, ... unless told.

    `colour` is one for all the rows, or a list with one for each.
    """
    lower, centre, upper = np.asarray(limits, float).T
    at = np.arange(len(centre)) if at is None else np.asarray(at)
    axes.hlines(at, lower, upper, colour, linewidth=1.6)
    colours = np.broadcast_to(colour, len(at))
    for each in dict.fromkeys(colours):
        rows = colours == each
        axes.plot(centre[rows], at[rows], marker, color=each, markersize=4.5, label=label)


def log_x(axes: Axes) -> None:
    """A log scale labelled 0.1, 1, 10. The usual labels are formulas, which the style turns off."""
    axes.set_xscale("log")
    axis, (low, high) = axes.xaxis, sorted(axes.get_xlim())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())

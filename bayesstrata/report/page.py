"""Lay the chapters out as HTML, with the figures inside the file."""

import base64
import io
import warnings
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

import matplotlib as mpl

from bayesstrata.core.display import Section, as_html
from bayesstrata.core.errors import DataError, as_path
from bayesstrata.files.atomic import PathLike, atomic_write, check_output
from bayesstrata.fits import Shareable
from bayesstrata.report.chapters import Picture, chapters

# The page loads nothing and runs nothing, whatever a label holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(fit: Shareable, answers: Sequence[Section] = ()) -> str:
    """The report as HTML."""
    described = fit.describe()
    contents, heading = chapters(fit, described, answers), escape(described.title)
    links = " ".join(f'<a href="#part{i}">{name}</a>' for i, name in enumerate(contents, 1))
    body = [
        f'<section id="part{i}"><h2>{i}. {name}</h2>\n{"".join(map(_render, parts))}</section>'
        for i, (name, parts) in enumerate(contents.items(), 1)
    ]
    if not fit.passed:
        alarm = "This fit failed its checks (see Computation). Do not quote its results."
        body.insert(0, f'<p class="failed">{alarm}</p>')
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{heading}</title><style>\n{style}</style></head>\n"
        f"<body><h1>{heading}</h1><nav>{links}</nav>\n{'\n'.join(body)}\n</body></html>\n"
    )


def write(fit: Shareable, path: PathLike, answers: Sequence[Section] = ()) -> Path:
    """Write the page whole, or leave any earlier file as it was."""
    if as_path(path).suffix.lower() not in (".html", ".htm"):
        raise DataError(f"Cannot write a report to {path}: the name must end in .html.")
    target = check_output(path)
    text = page(fit, answers)
    with atomic_write(path) as draft:
        draft.write_text(text, "utf-8")
    return target


def _render(part: Section | Picture) -> str:
    if isinstance(part, Section):
        return as_html([part], "h3")
    image = io.BytesIO()
    # Text stays text in the SVG, so the browser's fonts draw any script that matplotlib's lack.
    with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        part.figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    caption = escape(part.caption)
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )

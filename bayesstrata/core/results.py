"""What every result can do: print, give its tables and its JSON, and draw itself."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from bayesstrata.core.display import Printable
from bayesstrata.core.errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Printable):
    """A subclass gives `sections`, and names its parts in the three attributes below."""

    table_names: ClassVar[dict[str, str]] = {}  # each table's name, and the attribute that holds it
    facts: ClassVar[tuple[str, ...]] = ()  # attributes that join the tables in the JSON
    drawn_by: ClassVar[str] = ""  # "module:function" in plots/, which loads only when it is used

    def tables(self) -> dict[str, pd.DataFrame]:
        """The results as tidy tables, by name."""
        return {name: getattr(self, attribute) for name, attribute in self.table_names.items()}

    def to_dict(self) -> dict[str, Any]:
        """What the printed result shows, for JSON."""
        return self.tables() | {name: getattr(self, name) for name in self.facts}

    def plot(self, *arguments: Any, **options: Any) -> "Figure":
        """The result as a matplotlib figure."""
        if not self.drawn_by:
            raise DataError("This result has no plot. Use its tables.")
        return resolve_name(f"bayesstrata.plots.{self.drawn_by}")(self, *arguments, **options)

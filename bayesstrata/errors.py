"""The errors and warnings that the package raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real


class DataError(ValueError):
    """Bad input. The message names the row or column, and the remedy.

    >>> import bayesstrata as bs
    >>> bs.Strata(estimate=[1.0, 2.0], se=[1.0, -1.0])
    Traceback (most recent call last):
    bayesstrata.errors.DataError: ...
    """


class FitWarning(UserWarning):
    """A fit finished, but should not be used as it stands.

    >>> import warnings
    >>> import bayesstrata as bs
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", bs.FitWarning)  # fits in here raise in place of warning
    """


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def unknown(kind: str, name: object, known: Iterable[object]) -> DataError:
    """The error for a name that is not among the known ones, suggesting the nearest."""
    by_lower_case = {str(each).lower(): str(each) for each in known}
    close = get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
    choices = listed(by_lower_case.values(), most=20)
    return DataError(f"There is no {kind} {str(name)!r}.{hint} Choose from {choices}.")


def real_number(value: object, name: str) -> float:
    """Refuse text, a list or None where one number is wanted."""
    if not isinstance(value, Real):
        raise DataError(f"{name} must be one number, not {value!r:.60}.")
    return float(value)


def whole_number(value: object, name: str, least: int) -> int:
    """Refuse anything but an integer of at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)

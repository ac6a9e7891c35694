"""The largest inputs that the package accepts. Past these it refuses before allocating."""

from bayesstrata.core.errors import DataError

FILE_BYTES = 2 * 1024**3
CELLS = 500_000_000  # rows times columns of a table in a file
SHEET_CELLS = 100_000_000  # the most that calamine reads
EMPTY_CELLS = 2_000_000  # in a sheet, and ten more for each filled one
STRATA = 5_000_000
STRATA_WITH_FULL_MATRIX = 5_000
COVARIATES = 200
GROUPS = 1_000_000
COEFFICIENTS = 200
CORRELATED_COEFFICIENTS = 40  # a full Sigma then has 820 parameters
EXHAUSTIVE_TERMS = 25  # at worst, each one more doubles the time of the search
FACTORS_IN_INTERACTION = 7
FORMULA_CHARACTERS = 10_000
FORMULA_TERMS = 100_000  # a rough count, made before the products are written out
STORED_VALUES = 250_000_000  # draws times quantities: 2 GB of floats


def check(size: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a size past its limit."""
    if size > limit:
        raise DataError(f"{size:,} {what} is past the limit of {limit:,}. {remedy}")

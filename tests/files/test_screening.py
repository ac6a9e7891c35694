import numpy as np
import pyarrow as pa

from bayesstrata.files.screening import first_bytes, is_tidy


def test_the_screens_agree_with_python_on_any_chunks_and_slices():
    rng = np.random.default_rng(5)
    kinds = ["a", "a b", "01", "", None, " a", "a\t", "aüa", "\xa0"]
    seen = set()
    for _ in range(500):
        cells = [kinds[i] for i in rng.integers(0, rng.integers(1, 10), 6)]
        cut, start, stop = rng.integers(0, 7, 3)
        column = pa.chunked_array([cells[:cut], cells[cut:]], pa.large_string())[start:stop]
        cells = [cell or "" for cell in cells[start:stop]]
        assert first_bytes(column).tolist() == [(cell + "\0").encode()[0] for cell in cells]
        tidy = all(cell and cell.isascii() and cell == cell.strip() for cell in cells)
        assert is_tidy(column) == tidy
        seen.add(tidy)
    assert seen == {True, False}

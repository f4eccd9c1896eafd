"""Normalize column names, and locate the header row of a worksheet or a text file."""

from collections.abc import Iterable, Sequence, Set

MAX_HEADER_CANDIDATES = 50


def clean_name(name: object) -> str:
    """Normalize the whitespace in a column name.

    Parameters
    ----------
    name : object
        A column name from a file, a model or the command line.

    Returns
    -------
    str
        ``str(name)``, stripped, with each run of whitespace replaced by one space.
    """
    return " ".join(str(name).split())


def normalize_names(header: Iterable[str], expected: Set[str]) -> list[str]:
    """Clean the names, and use the ``expected`` spelling where only the letter case differs."""
    names = [clean_name(cell) for cell in header]
    unmatched = {name.casefold(): name for name in expected - set(names)}
    return [name if name in expected else unmatched.get(name.casefold(), name) for name in names]


def find_header(rows: Sequence[Sequence[str]], expected: Set[str]) -> tuple[tuple[int, ...], int]:
    """Return the score and the index of the row that is most likely the header.

    Rows are ranked by their count of ``expected`` names, then by whether they are as wide as the
    data, then by position. Scores are comparable across separators and worksheets. The score is
    an empty tuple if every row is empty.
    """
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    indices = [index for index, count in enumerate(cell_counts) if count]
    if not indices:
        return (), 0
    median_count = sorted(cell_counts[index] for index in indices)[len(indices) // 2]
    candidates = []
    for rank, index in enumerate(indices[:MAX_HEADER_CANDIDATES]):
        row = rows[index]
        matches_next_row = rank + 1 < len(indices) and len(rows[indices[rank + 1]]) == len(row) > 1
        is_wide = cell_counts[index] > max(1, median_count / 2)
        match_count = len(expected & set(normalize_names(row, expected)))
        candidates.append(((match_count, matches_next_row and is_wide, -rank, len(row)), index))
    return max(candidates)

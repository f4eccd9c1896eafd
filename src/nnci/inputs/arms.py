"""The arms that a treatment column's labels define."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_series
from numpy.typing import NDArray

from nnci.exceptions import InputError
from nnci.inputs.columns import (
    MISSING_MARKERS,
    Labels,
    format_items,
    format_label,
    parse_number,
    read_labels,
)
from nnci.neighbors.checks import ARM_NAMES, MAX_ARMS, make_many_arms_error

Label = bool | int | float | str
type KeyFunction = Callable[[str], Hashable]

NO_ARM = -1


def read_arms(
    column: Any, subject: str, treated: Any, control: Any, *, only_two: bool = False
) -> tuple[NDArray[np.int8], tuple[Label, ...]]:
    """Encode a treatment column as arm indices.

    The control is arm 0. The others follow the category order of an ordered categorical column
    (pandas, Polars or Arrow), and otherwise the natural order of their labels.

    Parameters
    ----------
    column : array or series of shape (n_rows,)
        Each row's label.
    subject : str
        The column's name at the start of an error message.
    treated, control : label or None
        The label of either arm. More than two arms require `control`.
    only_two : bool, default False
        Whether more than two arms are an error even with `control`.

    Returns
    -------
    arm : ndarray of int8, shape (n_rows,)
        Each row's index in `arms`, or `NO_ARM` where its label is missing.
    arms : tuple
        The labels, in the column's own type.

    Raises
    ------
    InputError
        If there are too few or too many arms, or the control can't be determined.
    """
    labels = read_labels(column, subject)
    present = [level for level in labels.levels if level.lower() not in MISSING_MARKERS]
    get_key = _make_key_function(present)
    spellings = {get_key(level): level for level in present}
    if len(spellings) < 2:
        problem = f"one arm only, {format_items(spellings.values())}" if spellings else "no values"
        raise InputError(f"{subject} has {problem}. Both treated and control rows are needed.")
    if len(spellings) > (2 if control is None or only_two else MAX_ARMS):
        raise _make_arm_count_error(labels, spellings, get_key, subject, only_two)

    keys = sorted(spellings, key=_get_natural_sort_key)
    if categories := _get_ordered_categories(column):
        keys.sort(key=[get_key(format_label(category)) for category in categories].index)
    keys = _move_control_first(keys, spellings, get_key, subject, treated, control)
    indices = {level: keys.index(get_key(level)) for level in present}
    # The last entry is for the code -1, a missing value.
    arm_by_level = [*(indices.get(level, NO_ARM) for level in labels.levels), NO_ARM]
    arms = tuple(_restore_label_type(column, labels, spellings[key]) for key in keys)
    return np.array(arm_by_level, np.int8)[labels.codes], arms


def find_arm(arms: Sequence[Label], value: Any, parameter: str) -> int:
    """Return the index in `arms` of `value`, in any spelling that `read_arms` accepts.

    Raises
    ------
    InputError
        If `value` is not an arm. The message names `parameter`.
    """
    texts = [format_label(arm) for arm in arms]
    get_key = _make_key_function(texts)
    keys = [get_key(text) for text in texts]
    if (key := get_key(format_label(value))) not in keys:
        raise InputError(f"{parameter} must be one of the arms {list(arms)}, not {value!r}.")
    return keys.index(key)


def find_pair(arms: Sequence[Label], arm: Any, versus: Any) -> tuple[int, int]:
    """Return the indices of `arm` and `versus`, which is the control by default.

    Raises
    ------
    InputError
        If the two are the same, or `arm` is None and there are more than two arms.
    """
    versus_index = 0 if versus is None else find_arm(arms, versus, "versus")
    if arm is None:
        if len(arms) > 2:
            raise InputError(
                f"The treatment has {len(arms)} arms, {list(arms)}. Say which to compare with the "
                f"control, as in arm={arms[1]!r}."
            )
        return 1 - versus_index, versus_index
    arm_index = find_arm(arms, arm, "arm")
    if arm_index == versus_index:
        raise InputError(f"arm={arm!r} would be compared with itself. Name another as versus=.")
    return arm_index, versus_index


def format_arm_name(arms: Sequence[Label], index: int) -> str:
    """Return an arm's name in messages: "control" or "treated" of two, and otherwise its label."""
    return ARM_NAMES[index] if len(arms) == 2 else repr(arms[index])


def _move_control_first(
    keys: list[Hashable],
    spellings: Mapping[Hashable, str],
    get_key: KeyFunction,
    subject: str,
    treated: Any,
    control: Any,
) -> list[Hashable]:
    """Reorder the arms' `keys` so that the declared or implied control is first."""
    declared = {}
    for parameter, value in (("control", control), ("treated", treated)):
        if value is not None:
            declared[parameter] = get_key(format_label(value))
            if declared[parameter] not in spellings:
                raise InputError(
                    f"{subject} has the values {format_items(spellings.values(), MAX_ARMS)}, "
                    f"not {parameter}={value!r}."
                )
    if "treated" in declared:
        if len(keys) > 2 or declared["treated"] == declared.get("control"):
            raise InputError(
                f"treated={treated!r} must name the other of two arms. Give control= alone."
            )
        return sorted(keys, key=lambda key: key == declared["treated"])
    if "control" in declared:
        return sorted(keys, key=lambda key: key != declared["control"])
    if set(keys) != {0, 1}:
        raise InputError(
            f"{subject} has the values {format_items(spellings.values())}. Name the treated one "
            "with treated= (--treated on the command line)."
        )
    return sorted(keys, key=lambda key: key == 1)


def _make_arm_count_error(
    labels: Labels,
    spellings: Mapping[Hashable, str],
    get_key: KeyFunction,
    subject: str,
    only_two: bool,
) -> ValueError:
    """Build the error for a treatment with too many arms, listing each arm's row count."""
    row_counts = dict.fromkeys(spellings, 0)
    for level, count in zip(labels.levels, labels.count_rows().tolist(), strict=True):
        if level.lower() not in MISSING_MARKERS:
            row_counts[get_key(level)] += count
    values = [key if isinstance(key, float) else level for key, level in spellings.items()]
    values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    remedy = (
        "keep only the rows of the two to compare"
        if only_two
        else "name the control with control= (--control on the command line)"
    )
    return make_many_arms_error(values, row_counts.values(), remedy=remedy, name=subject)


def _get_ordered_categories(column: Any) -> list[Any]:
    """Return the categories of an ordered categorical column, and an empty list for any other."""
    if not is_into_series(column):
        return []
    series = nw.from_native(column, series_only=True)
    return series.cat.get_categories().to_list() if nw.is_ordered_categorical(series) else []


def _make_key_function(levels: Sequence[str]) -> KeyFunction:
    """Return a function that maps the spellings of one arm to one key.

    Of two arms, "Yes", "yes" and "1" are the same. Of more, "Drug" and "drug" are.
    """

    def get_binary_key(text: str) -> Hashable:
        number = parse_number(text)
        return text if number is None else number

    def get_multiarm_key(text: str) -> Hashable:
        # Words are not parsed as 0 or 1: "N" may mean nitrogen, beside a control labelled "0".
        number = parse_number(text)
        return text.casefold() if number is None or text.isalpha() else number

    return get_binary_key if len(set(map(get_binary_key, levels))) <= 2 else get_multiarm_key


def _get_natural_sort_key(key: Hashable) -> list[Any]:
    """Sort numbers before text, and "5 mg" before "10 mg"."""
    if not isinstance(key, str):
        return [0, key]
    return [1, *(int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", key)))]


def _restore_label_type(column: Any, labels: Labels, level: str) -> Label:
    """Return `level` in the type of `column`, so that ``arms_`` can be compared with it."""
    value = np.asarray(column)[np.argmax(labels.codes == labels.levels.index(level))]
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | float | np.number):
        return int(value) if float(value).is_integer() else float(value)
    return level

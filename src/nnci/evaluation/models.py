"""Cloning of estimators, parameter sweeps, and the stored description of their settings."""

import copy
import functools
import hashlib
import inspect
import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import joblib
import numpy as np

from nnci.exceptions import InputError


def get_parameters(estimator: Any) -> dict[str, Any]:
    """Return ``estimator.get_params()``, or its attributes if it has no such method."""
    if hasattr(estimator, "get_params"):
        return estimator.get_params(deep=False)
    return dict(getattr(estimator, "__dict__", {}))


def clone_with_parameters(estimator: Any, changes: Mapping[str, Any]) -> Any:
    """Return a deep copy of `estimator`, with the parameters in `changes` replaced."""
    if unknown := sorted(changes.keys() - get_parameters(estimator).keys()):
        raise InputError(f"{type(estimator).__name__} has no parameter {', '.join(unknown)}.")
    clone = copy.deepcopy(estimator)
    if hasattr(clone, "set_params"):
        clone.set_params(**changes)
    else:
        vars(clone).update(changes)
    return clone


def sweep(name: str, estimator: Any, **grid: Iterable[Any]) -> dict[str, Any]:
    """Build one labelled copy of an estimator for each combination of parameter values.

    Parameters
    ----------
    name : str
        The prefix of each label.
    estimator : object
        An unfitted estimator. It is not modified.
    **grid : iterable
        The values of each parameter to vary.

    Returns
    -------
    dict
        The estimators by label, for `run_benchmark`.

    Raises
    ------
    InputError
        If `estimator` has no such parameter, or its values are not a non-empty list.

    Examples
    --------
    >>> import nnci
    >>> from nnci.evaluation import sweep
    >>> list(sweep("NN-TARnet", nnci.NNTARnet(), k=[5, 11], metric=["manhattan"]))
    ['NN-TARnet (k=5, manhattan)', 'NN-TARnet (k=11, manhattan)']
    """
    value_lists = []
    for key, values in grid.items():
        if (
            isinstance(values, str)
            or not isinstance(values, Iterable)
            or not (value_list := [*values])
        ):
            raise InputError(f"{key} must be a non-empty list of values, not {values!r}.")
        value_lists.append(value_list)
    models = {}
    for combination in itertools.product(*value_lists):
        changes = dict(zip(grid, combination, strict=True))
        label_parts = [
            str(value) if key == "metric" else f"{key}={value}" for key, value in changes.items()
        ]
        models[f"{name} ({', '.join(label_parts)})" if label_parts else name] = (
            clone_with_parameters(estimator, changes)
        )
    return models


def describe_settings(value: Any, _ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Return a JSON-serializable fingerprint of `value` that is the same in every process.

    Stored runs are compared with this output when they resume, so it is part of format 1.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    if id(value) in _ancestor_ids:
        return "itself"  # Format 1's marker for a reference cycle.
    describe_child = functools.partial(describe_settings, _ancestor_ids=(*_ancestor_ids, id(value)))
    if isinstance(value, Mapping):
        return {str(key): describe_child(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe_child(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(describe_child, value), key=str)
    if isinstance(value, functools.partial):
        return describe_child([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return describe_child([value.__func__, value.__self__])
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return describe_child(
            [_identify_code(value), value.__defaults__, value.__kwdefaults__, captured]
        )
    if inspect.isclass(value):
        return _identify_code(value)
    if inspect.ismodule(value):
        return value.__name__
    if hasattr(value, "__array__"):
        return _hash_array(value)
    if settings := get_parameters(value):
        return {"class": _identify_code(type(value)), **describe_child(settings)}
    is_stateless_object = hasattr(value, "__dict__") and not inspect.isroutine(value)
    return {"class": _identify_code(type(value))} if is_stateless_object else joblib.hash(value)


def _hash_array(values: Any) -> str:
    array = np.asarray(values)
    return joblib.hash(repr(array.tolist()) if array.dtype.hasobject else array)


def _identify_code(code: Any) -> str:
    """Identify a class or function by its package's version, or else by a hash of its source."""
    package = (code.__module__ or "").partition(".")[0]
    if version := getattr(sys.modules.get(package), "__version__", None):
        return f"{package}.{code.__qualname__} {version}"
    try:
        source = inspect.getsource(code)
    except OSError, TypeError:  # No source: a built-in, or defined interactively.
        return code.__qualname__
    return f"{code.__qualname__} {hashlib.sha256(source.encode()).hexdigest()[:8]}"

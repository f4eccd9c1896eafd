"""The public names: tab completion, numpydoc docstrings, and the docstrings' examples."""

import doctest
import inspect
import re
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest

import nnci

SUBPACKAGES = [
    "datasets",
    "evaluation",
    "inference",
    "integrations",
    "matching",
    "neighbors",
    "networks",
    "report",
    "scores",
]
PACKAGES = ["nnci", *(f"nnci.{name}" for name in SUBPACKAGES)]

# The other estimators' examples come from NNDragonnet's template, and each would train networks.
NAMES_WITH_EXAMPLES = [
    "NNDragonnet",
    "NNDragonnet.policy",
    "NNDragonnet.policy_value",
    "StackedLearner",
    "FittedPolicy.assign",
    "NeighborOutcomes",
    "match",
    "neighbor_outcomes",
    "datasets.make_confounded",
    "evaluation.compare",
    "evaluation.root_pehe",
    "evaluation.sweep",
    "inference.average_effect",
    "inference.solve_score",
    "neighbors.NeighborIndex",
    "networks.dragonnet",
]

SECTION_HEADING = re.compile(r"^([A-Z][\w ]+)\n-{3,}$", re.MULTILINE)


def is_defined_by_nnci(value):
    return (getattr(value, "__module__", None) or "").startswith("nnci.")


def get_public_objects(package_name):
    """Return the package's classes and functions, and the classes' own methods and properties."""
    package, objects = import_module(package_name), {}
    for name in dir(package):
        if name.startswith("_") or (name == "DoWhyEstimator" and not find_spec("dowhy")):
            continue
        if is_defined_by_nnci(value := getattr(package, name)):
            objects[name] = value
    for name, value in list(objects.items()):
        for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = member.func if isinstance(member, cached_property) else member
            function = getattr(function, "fget", function)
            is_public = not member_name.startswith("_")
            if is_public and inspect.isroutine(function) and is_defined_by_nnci(function):
                objects[f"{name}.{member_name}"] = function
    return objects


def parse_section_entries(docstring):
    """Return the names that each numpydoc section lists, by the section's title."""
    _, *parts = SECTION_HEADING.split(docstring)
    return {
        title: {
            name.lstrip("*")
            for line in re.findall(r"^\S.*", body, re.MULTILINE)
            for name in line.split(" :")[0].split(", ")
        }
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    }


def get_documented_attributes(documented_class):
    """Return the attributes that the docstrings of the class and of its public bases list."""
    bases = [base for base in documented_class.__mro__ if base.__name__ in dir(nnci)]
    sections = [parse_section_entries(inspect.getdoc(base)) for base in (documented_class, *bases)]
    return {name for entries in sections for name in entries.get("Attributes", ())}


def find_docstring_errors(value):
    is_class = inspect.isclass(value)
    # A class doesn't inherit its docstring, but a method may.
    if not value.__doc__ if is_class else not inspect.getdoc(value):
        return ["no docstring"]
    if is_class and (issubclass(value, Exception) or not is_defined_by_nnci(value.__init__)):
        return []
    sections = parse_section_entries(inspect.getdoc(value))
    signature = inspect.signature(value)
    parameters = {name for name in signature.parameters if not name.startswith("_")} - {"self"}
    listed = sections.get("Parameters", set())
    attributes = get_documented_attributes(value) if is_class else set()
    errors = [f"{name} is not documented" for name in sorted(parameters - listed - attributes)]
    errors += [f"{name} is not a parameter" for name in sorted(listed - parameters)]
    # The summary is enough for a property, or for a method without parameters.
    has_result = parameters and not is_class and signature.return_annotation is not None
    if has_result and not sections.keys() & {"Returns", "Yields"}:
        errors.append("no Returns section")
    return errors


@pytest.mark.parametrize("package_name", PACKAGES)
def test_tab_completion_lists_exactly_the_public_names(package_name):
    package = import_module(package_name)
    assert dir(package) == sorted(package.__all__)
    assert not [name for name in dir(package) if name.startswith("_")]


def test_tab_completion_lists_exactly_the_public_submodules():
    submodules = {name for name in dir(nnci) if inspect.ismodule(getattr(nnci, name))}
    assert submodules == {*SUBPACKAGES, "exceptions"}


@pytest.mark.parametrize("package_name", [*PACKAGES, "nnci.exceptions"])
def test_every_public_name_has_a_numpydoc_docstring(package_name):
    objects = get_public_objects(package_name)
    assert objects
    assert import_module(package_name).__doc__
    errors = {name: find_docstring_errors(value) for name, value in objects.items()}
    assert {name: messages for name, messages in errors.items() if messages} == {}


def test_docstring_check_finds_each_kind_of_error():
    def scale(values, factor) -> list:
        """Scale the values.

        Parameters
        ----------
        values, offset : list
            factor
        """

    assert find_docstring_errors(lambda: None) == ["no docstring"]
    assert find_docstring_errors(scale) == [
        "factor is not documented",
        "offset is not a parameter",
        "no Returns section",
    ]


@pytest.mark.parametrize("name", NAMES_WITH_EXAMPLES)
def test_docstring_example_runs_and_prints_its_documented_output(name):
    docstring = inspect.getdoc(resolve_name(f"nnci:{name}"))
    test = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert results.attempted > results.skipped
    assert results.failed == 0

"""`inspect.signature` evaluates annotations, and some of them name lazily imported modules."""

import inspect
from importlib import import_module

import pytest

PUBLIC_PACKAGES = [
    "",
    ".datasets",
    ".evaluation",
    ".inference",
    ".matching",
    ".neighbors",
    ".report",
]


@pytest.mark.parametrize("package", PUBLIC_PACKAGES)
def test_every_public_signature_can_be_inspected(package):
    module = import_module(f"nnci{package}")
    exports = [getattr(module, name) for name in module.__all__]
    members = [
        member
        for exported_class in filter(inspect.isclass, exports)
        for _, member in inspect.getmembers(exported_class)
    ]
    signatures = list(map(inspect.signature, filter(inspect.isfunction, exports + members)))
    assert signatures

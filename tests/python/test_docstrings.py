"""Every public name of the package explains itself."""

import importlib
import inspect
import re

import pytest

MODULES = ["", ".data", ".nn", ".nn.functional", ".nn.init", ".nn.utils", ".optim", ".serve"]


def is_explained(text):
    """Dataclasses and native functions are given their signatures, which explain nothing."""
    return any(line.strip() and not re.match(r"\w+\(.*\)", line) for line in (text or "").splitlines())


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("ferrule")


def unexplained(name, thing):
    if not is_explained(thing.__doc__):
        yield name
    for owner in filter(is_ours, getattr(thing, "__mro__", [])):
        for member, value in vars(owner).items():
            is_code = inspect.isroutine(value) or isinstance(value, property)
            if is_code and not member.startswith("_") and not is_explained(inspect.getdoc(getattr(thing, member))):
                yield f"{name}.{member}"


@pytest.mark.parametrize("name", MODULES)
def test_each_public_name_has_a_docstring(name):
    module = importlib.import_module(f"ferrule{name}")
    public = {name: getattr(module, name) for name in module.__all__}
    assert is_explained(module.__doc__)
    assert [
        each for item in public.items() if callable(item[1]) and is_ours(item[1]) for each in unexplained(*item)
    ] == []

"""Every public name has a place in the reference, and a docstring that describes just the arguments that it takes."""

import enum
import inspect
import re
from pathlib import Path

import pytest
import torch

import torch_rocal

ROOT = Path(__file__).parents[2]
PAGES = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
# What mkdocstrings is asked to show. A module brings all that its `__all__` names, unless its members are left out.
SHOWN = set(re.findall(r"^::: (\S+)$(?!\n +options: .*members: false)", PAGES, re.MULTILINE))
# A program is given these, and never calls their constructors.
NOT_CONSTRUCTED = {"EncodedClip", "EncodedImage", "EncodedMask", "EncodedVideo", "ImageBatch"}


def public_modules(module):
    members = (getattr(module, name) for name in module.__all__)
    return {module}.union(*map(public_modules, filter(inspect.ismodule, members)))


MODULES = sorted(public_modules(torch_rocal), key=lambda module: module.__name__)


def public_names(module):
    """Its classes and functions. Constants have no docstring of their own."""
    values = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if inspect.isclass(value) or inspect.isfunction(value)}


def described(value):
    """The names under `Args:`, where one entry may have several."""
    section = re.search(r"^Args:\n((?: .*\n|\n)*)", inspect.cleandoc(value.__doc__ or "") + "\n", re.MULTILINE)
    entries = re.findall(r"^    (\S[^:]*):", section[1], re.MULTILINE) if section else []
    return {name for entry in entries for name in re.findall(r"\w+", re.sub(r"\(.*?\)", "", entry))}


def arguments(value):
    if inspect.isclass(value):
        is_given = value.__name__ in NOT_CONSTRUCTED or issubclass(value, enum.Enum | Exception)
        if is_given or value.__init__ in (object.__init__, torch.nn.Module.__init__):
            return set()
        value = value.__init__
    return set(inspect.signature(value).parameters) - {"self", "cls"}


def lies_in(module, package):
    return f"{module.__name__}.".startswith(f"{package.__name__}.")


def faults(value, shared=frozenset()):
    """`shared` has the arguments that a module describes once for all its functions."""
    if not value.__doc__:
        return ["has no docstring"]
    own, taken = described(value), arguments(value)
    missing = [f"does not describe {name}" for name in sorted(taken - own - shared)]
    return missing + [f"describes {name}, which it does not take" for name in sorted(own - taken)]


def own_methods(cls):
    """Its methods and properties, except those that override torch's or Pillow's, which are documented there."""
    foreign = [base for base in cls.__mro__ if not base.__module__.startswith("torch_rocal")]
    for name, member in vars(cls).items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_public = not name.startswith("_") and name != "forward"
        if is_public and inspect.isfunction(function) and not any(hasattr(base, name) for base in foreign):
            yield name, function


@pytest.fixture(params=MODULES, ids=lambda module: module.__name__)
def module(request):
    return request.param


def test_each_name_is_in_the_reference(module):
    names = [f"{module.__name__}.{name}" for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
    assert module.__name__ in SHOWN or not [name for name in names if name not in SHOWN]


def test_each_docstring_describes_its_arguments(module):
    shared = set().union(*(described(package) for package in MODULES if lies_in(module, package)))
    found = [f"{name} {fault}" for name, value in public_names(module).items() for fault in faults(value, shared)]
    assert module.__doc__
    assert not found, "\n".join(found)


def test_a_module_describes_only_arguments_that_its_members_take(module):
    members = [value for each in MODULES if lies_in(each, module) for value in public_names(each).values()]
    assert described(module) <= set().union(*map(arguments, members))


def test_each_method_has_a_docstring(module):
    """One sentence may do for a method. If it has `Args:`, they must be complete."""
    found = [
        f"{cls.__name__}.{name} {fault}"
        for cls in filter(inspect.isclass, public_names(module).values())
        for name, method in own_methods(cls)
        for fault in faults(method, set() if described(method) else arguments(method))
    ]
    assert not found, "\n".join(found)


def test_each_kind_of_fault_is_found():
    def function(first, second, third, *rest):
        """Does nothing.

        Args:
            first, *rest: Two in one entry, which goes on
                here: with a colon.
            fourth (int): Gone.

        Returns:
            second: Not an argument's entry.
        """

    assert faults(function, {"third"}) == ["does not describe second", "describes fourth, which it does not take"]
    assert faults(lambda: None) == ["has no docstring"]

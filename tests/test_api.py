"""The promises of docs/compatibility.md about names and signatures."""

import ast
import difflib
import importlib
import inspect
import re
import sys
import typing

import pytest

from tests import api_listing as api

each_package = pytest.mark.parametrize("package", api.packages())

CHANGED = """The public API differs from tests/api.txt. A removed or changed line may break users:
see docs/compatibility.md. If the change is meant, run `python -m tests.api_listing`.

"""


def test_the_api_is_as_listed():
    listed = api.LISTING.read_text(encoding="utf-8").splitlines()
    diff = difflib.unified_diff(listed, api.listing().splitlines(), "listed", "now", lineterm="")
    if text := "\n".join(diff):
        pytest.fail(CHANGED + text, pytrace=False)


def undocumented(name, value):
    is_defined = inspect.isfunction(value) or api.is_class(value)
    if is_defined and not ast.get_docstring(api.definition(value)):
        yield name
    if api.is_class(value):
        for member, (_, node) in api.members(value).items():
            is_method = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            if is_method and not member.startswith("_") and not ast.get_docstring(node):
                yield f"{name}.{member}"


@each_package
def test_each_class_function_and_method_has_a_docstring(package):
    assert [each for item in api.exports(package).items() for each in undocumented(*item)] == []


def resolve(module, name):
    """Look a name up in a module, even if only type checkers import it there."""
    for node in ast.walk(api.syntax(module)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nodekit"):
            for alias in node.names:
                if name == (alias.asname or alias.name):
                    return getattr(importlib.import_module(node.module), alias.name)
    return vars(sys.modules[module]).get(name)


def private_classes(value):
    if api.is_class(value):
        return [value] if api.is_ours(value) and not api.is_public(value) else []
    parts = value if isinstance(value, list) else typing.get_args(value)
    return [each for part in parts for each in private_classes(part)]


def private_types(module, node):
    """A parameter may be a private Protocol, since a caller has no need to name that."""

    def named(expression):
        names = [each.id for each in ast.walk(expression) if isinstance(each, ast.Name)]
        return [cls for name in names for cls in private_classes(resolve(module, name))]

    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        arguments = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        taken = [cls for each in arguments for cls in named(each)]
        taken = [cls for cls in taken if not getattr(cls, "_is_protocol", False)]
        return taken + (named(node.returns) if node.returns else [])
    if isinstance(node, ast.AnnAssign):
        return named(node.annotation)
    return named(node.value.func) if isinstance(node.value, ast.Call) else []


def signatures(name, value):
    if inspect.isfunction(value):
        yield name, value.__module__, api.definition(value)
    elif api.is_class(value):
        for member, (owner, node) in api.members(value).items():
            yield f"{name}.{member}", owner.__module__, node
        for node in api.definition(value).body:
            if getattr(node, "name", None) == "__init__":
                yield name, value.__module__, node


@each_package
def test_each_type_in_a_signature_can_be_imported(package):
    leaks = [
        f"{where}: {cls.__name__}"
        for item in api.exports(package).items()
        for where, module, node in signatures(*item)
        for cls in private_types(module, node)
    ]
    assert leaks == []


@each_package
def test_optional_settings_default_to_none(package):
    def defaults(node):
        arguments = node.args
        yield from zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)
        yield from zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)

    others = [
        where
        for item in api.exports(package).items()
        for where, _, node in signatures(*item)
        if isinstance(node, ast.FunctionDef)
        for argument, default in defaults(node)
        if argument.arg == "settings" and default and ast.unparse(default) != "None"
    ]
    assert others == []


def test_the_reference_has_a_page_for_each_package():
    docs = api.LISTING.parents[1] / "docs"
    pages = re.findall(r"\]\((reference/\w+\.md)\)", (docs / "reference.md").read_text("utf-8"))
    shown = [re.search(r"^::: (\S+)", (docs / page).read_text("utf-8"), re.M)[1] for page in pages]
    assert sorted(shown) == api.packages()

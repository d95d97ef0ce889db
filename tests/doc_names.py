"""Checks an example's use of nodekit without running it: names, members and arguments.

Types are followed through imports, calls, assignments, `with` and `for`, by nodekit's own
annotations. Whatever else a name holds is unknown, and passes.
"""

import ast
import builtins
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import types
import typing
from collections.abc import AsyncIterable, Iterable
from typing import NamedTuple

import nodekit

PACKAGES = [each.name for each in pkgutil.iter_modules(nodekit.__path__) if each.ispkg]


class Instance(NamedTuple):
    hint: object


class Method(NamedTuple):
    function: object
    owner: Instance


def faults(source, *, context=""):
    """Return what is wrong. `context` is the code before it on the page, which binds names."""
    reader = Reader()
    reader.visit(ast.parse(context))
    reader.faults.clear()
    compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    reader.visit(ast.parse(source))
    return reader.faults


def is_ours(thing):
    name = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", "")
    return str(name).partition(".")[0] == "nodekit"


def instance(annotation, *, written_in, owner=None):
    if annotation == "Self":
        return owner
    try:
        names = {**vars(builtins), **vars(sys.modules[written_in.__module__])}
        hint = eval(annotation, names) if isinstance(annotation, str) else annotation
    except NameError:  # Imported only for type checkers.
        return None
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        hint, *others = (each for each in typing.get_args(hint) if each is not type(None))
        return None if others else Instance(hint)
    return Instance(hint)


def element(value):
    hint = value.hint if isinstance(value, Instance) else None
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    is_iterable = inspect.isclass(origin) and issubclass(origin, (Iterable, AsyncIterable))
    is_mixed = origin is tuple and ... not in arguments
    return Instance(arguments[0]) if is_iterable and arguments and not is_mixed else None


def member(value, name):
    """Return what an attribute of one of nodekit's objects holds, or raise `AttributeError`."""
    kind = typing.get_origin(value.hint) or value.hint
    if not inspect.isclass(kind) or not is_ours(kind):
        return None
    found = inspect.getattr_static(kind, name, None)
    if inspect.isfunction(found):
        return Method(found, value)
    if isinstance(found, (property, functools.cached_property)):
        getter = found.fget if isinstance(found, property) else found.func
        return instance(getter.__annotations__.get("return"), written_in=getter)
    for base in filter(is_ours, kind.__mro__):
        if name in (annotations := inspect.get_annotations(base)):
            return instance(annotations[name], written_in=base)
        if re.search(rf"self\.{name}\b", inspect.getsource(sys.modules[base.__module__])):
            return None
    getattr(kind, name)
    return None


class Reader(ast.NodeVisitor):
    """Each visit gives a module, class or function, an `Instance`, a `Method`, or `None`."""

    def __init__(self):
        self.faults = []
        # The pages write `pleg.Relister` without importing `pleg` each time.
        public = [name for name in PACKAGES if not name.startswith("_")]
        self.names = {name: importlib.import_module(f"nodekit.{name}") for name in public}

    def bind(self, target, value):
        for name in ast.walk(target) if target else ():
            if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                self.names[name.id] = value if name is target else None

    def exported(self, module, name):
        if module is nodekit and name in PACKAGES and not name.startswith("_"):
            return importlib.import_module(f"nodekit.{name}")
        if name not in getattr(module, "__all__", ()):
            return self.faults.append(f"{module.__name__} does not export {name}")
        return getattr(module, name)

    def imported(self, path):
        top, *steps = path.split(".")
        found = nodekit if top == "nodekit" else None
        for step in steps:
            found = self.exported(found, step) if inspect.ismodule(found) else None
        return found

    def visit_Import(self, node):
        for alias in node.names:
            found, top = self.imported(alias.name), alias.name.partition(".")[0]
            self.names[alias.asname or top] = found if alias.asname else self.imported(top)

    def visit_ImportFrom(self, node):
        for alias in node.names:
            self.names[alias.asname or alias.name] = self.imported(f"{node.module}.{alias.name}")

    def visit_Name(self, node):
        return self.names.get(node.id)

    def visit_Constant(self, node):
        return None

    def visit_arg(self, node):
        self.names[node.arg] = None

    def visit_Assign(self, node):
        value = self.visit(node.value)
        for target in node.targets:
            self.bind(target, value)

    def visit_NamedExpr(self, node):
        self.bind(node.target, value := self.visit(node.value))
        return value

    def visit_withitem(self, node):
        value = self.visit(node.context_expr)
        enter = isinstance(value, Instance) and getattr(value.hint, "__enter__", None)
        self.bind(node.optional_vars, value if is_ours(enter) else None)

    def visit_For(self, node):
        self.bind(node.target, element(self.visit(node.iter)))
        for statement in (*node.body, *node.orelse):
            self.visit(statement)

    visit_AsyncFor = visit_For

    def visit_ListComp(self, node):
        outside = dict(self.names)
        for clause in node.generators:
            self.bind(clause.target, element(self.visit(clause.iter)))
        self.generic_visit(node)
        self.names = outside

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Attribute(self, node):
        value = self.visit(node.value)
        try:
            if isinstance(value, Instance):
                return member(value, node.attr)
            if inspect.ismodule(value):
                return self.exported(value, node.attr)
            return getattr(value, node.attr) if inspect.isclass(value) else None
        except AttributeError:
            return self.faults.append(f"there is no {ast.unparse(node)}")

    def visit_Call(self, node):
        callee, owner = self.visit(node.func), None
        for argument in (*node.args, *node.keywords):
            self.visit(argument)
        if isinstance(callee, Method):
            callee, owner = callee
        if not is_ours(callee) or not callable(callee):
            return None
        self.check_arguments(node, callee, [owner] if owner else [])
        if inspect.isclass(callee):
            return Instance(callee)
        if inspect.ismethod(callee):  # A class method.
            owner = Instance(callee.__self__)
        returns = getattr(callee, "__annotations__", {}).get("return")
        return instance(returns, written_in=callee, owner=owner)

    def check_arguments(self, node, callee, first):
        plain = [each for each in node.args if not isinstance(each, ast.Starred)]
        named = {each.arg: each for each in node.keywords if each.arg}
        is_whole = len(plain) + len(named) == len(node.args) + len(node.keywords)
        signature = inspect.signature(callee)
        try:
            (signature.bind if is_whole else signature.bind_partial)(*first, *plain, **named)
        except TypeError as error:
            self.faults.append(f"{ast.unparse(node.func)}: {error}")

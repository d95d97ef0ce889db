"""A Griffe extension that makes the reference show what a caller sees.

From the source alone, an attrs class would have no constructor, a field would read
`= attrs.field(...)`, and defaults and base classes would go by their private names.
"""

import copy
import inspect
import re
import sys
from pathlib import Path

import attrs
import griffe

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import api_listing as api

_NOISE = {"__attrs_post_init__", "__format__", "__hash__", "__repr__", "__slots__", "__str__"}
_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class Signatures(griffe.Extension):
    def on_instance(self, *, obj, **unused):
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_package(self, *, pkg, **unused):
        for package in api.packages():
            module = pkg.modules_collection[package]
            for name, value in api.exports(package).items():
                member = module.members[name]
                member.runtime = True  # A lazy export is imported only for type checkers.
                member = member.final_target if member.is_alias else member
                if member.is_class:
                    _describe_class(member, value)
                elif member.is_function:
                    _show_defaults(member, value)


def _show_defaults(function, value):
    for name, parameter in inspect.signature(value).parameters.items():
        if parameter.default is not parameter.empty:
            function.parameters[name].default = api.show(parameter.default)


def _adopt_private_bases(cls, value):
    """What a class gets from a private base has no other entry to stand in."""
    hidden = {b.__name__ for b in value.__mro__ if api.is_ours(b) and not api.is_public(b)}
    for name, inherited in cls.inherited_members.items():
        if not name.startswith("_") and inherited.final_target.parent.name in hidden:
            cls.set_member(name, copy.copy(inherited.final_target))


def _describe_class(cls, value):
    _adopt_private_bases(cls, value)
    if (attrs.has(value) and "__init__" not in cls.members) or issubclass(value, tuple):
        cls.set_member("__init__", _constructor(cls, value))
    elif "__init__" in cls.members:
        _show_defaults(cls.members["__init__"], value.__init__)
    for name in _NOISE & cls.members.keys():
        cls.del_member(name)
    for name, member in cls.members.items():
        if member.is_attribute:
            member.labels -= {"class-attribute", "instance-attribute"}
            if name not in getattr(value, "__members__", ()):
                member.value = None  # The constructor shows the default.
        elif member.is_function and name in api.members(value):
            _show_defaults(member, getattr(value, name))
    if any(api.is_ours(base) and not api.is_public(base) for base in value.__bases__):
        cls.bases = [base.__name__ for base in api.bases(value)]


def _constructor(cls, value):
    fields = {each.alias: each for each in getattr(value, "__attrs_attrs__", ())}
    parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
    for name, each in list(inspect.signature(api.constructor(value)).parameters.items())[1:]:
        field = fields.get(name)
        declared = cls.all_members.get(field.name if field else name)
        parameters.append(
            griffe.Parameter(
                name,
                annotation=declared and declared.annotation,
                kind=griffe.ParameterKind[each.kind.name.lower()],
                default=None if each.default is each.empty else api.show(each.default),
            )
        )
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters), returns="None")

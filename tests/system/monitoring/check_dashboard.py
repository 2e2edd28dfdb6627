"""Prints each part of the dashboard on standard input that Grafana's own models do not have."""

import enum
import json
import sys
import typing

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models.dashboard import Dashboard


def dropped_keys(given, kept, place):
    """The models ignore what they do not know, so it is missing once they are written out."""
    if isinstance(given, list):
        for index, (one, other) in enumerate(zip(given, kept, strict=True)):
            yield from dropped_keys(one, other, f"{place}[{index}]")
    elif isinstance(given, dict):
        for key, value in given.items():
            if key in kept:
                yield from dropped_keys(value, kept[key], f"{place}.{key}")
            elif value is not None:
                yield f"{place}.{key} is unknown"


def fits(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        return any(fits(value, choice) for choice in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if isinstance(hint, enum.EnumType):
        return value in list(hint)
    return isinstance(value, int | float if hint is float else origin or hint)


def wrong_values(model):
    if isinstance(model, list):
        for item in model:
            yield from wrong_values(item)
    elif hasattr(model, "to_json"):
        for name, hint in typing.get_type_hints(type(model)).items():
            value = getattr(model, name)
            if value is not None and not fits(value, hint):
                yield f"{type(model).__name__}.{name} cannot be {value!r}"
            yield from wrong_values(value)


register_default_plugins()
document = json.load(sys.stdin)
dashboard = Dashboard.from_json(document)
problems = [
    *dropped_keys(document, json.loads(JSONEncoder().encode(dashboard)), "dashboard"),
    *wrong_values(dashboard),
    *(f"{p.type_val} is no panel" for p in dashboard.panels if not panelcfg_config(p.type_val)),
]
sys.stdout.writelines(problem + "\n" for problem in problems)

"""Features plug in by adding a module: routes, pages, commands and duties are gathered from their packages."""

import importlib
import pkgutil
from typing import Any


def gather(package: str, attribute: str) -> list[Any]:
    """The items of every list named ``attribute`` in the package's modules, in order of module name."""
    names = sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))
    return [item for name in names for item in getattr(importlib.import_module(f"{package}.{name}"), attribute, [])]

"""Features plug in by adding a module: routes, pages, commands and kinds of job are gathered from their packages."""

import importlib
import pkgutil
from types import ModuleType
from typing import Any


def import_all(package: str) -> list[ModuleType]:
    """Import the modules under the package, in order of name."""
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    return [importlib.import_module(name) for name in sorted(module.name for module in found if not module.ispkg)]


def gather(package: str, attribute: str) -> list[Any]:
    """The items of every list named ``attribute`` in the modules under the package."""
    return [item for module in import_all(package) for item in getattr(module, attribute, [])]

"""Features plug in by adding a module: routes, pages, commands and periodic tasks are gathered from their packages."""

import importlib
import pkgutil
from typing import Any


def gather(package: str, attribute: str) -> list[Any]:
    """The items of every list named ``attribute`` in the modules under the package, in order of module name."""
    modules = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    names = sorted(module.name for module in modules if not module.ispkg)
    return [item for name in names for item in getattr(importlib.import_module(name), attribute, [])]

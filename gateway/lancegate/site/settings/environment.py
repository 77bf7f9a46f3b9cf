from importlib.util import find_spec

import environ
from django.core.exceptions import ImproperlyConfigured

env = environ.Env()
env.prefix = "LANCEGATE_"

MIB = 2**20
GIB = 2**30


def need_extra(extra: str, module: str, setting: str) -> None:
    if find_spec(module) is None:
        raise ImproperlyConfigured(f"{setting} needs the extra '{extra}': install Lancegate with [{extra}].")

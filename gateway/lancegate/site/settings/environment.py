import os

import environ

env = environ.Env()
env.prefix = "LANCEGATE_"

MIB = 2**20
GIB = 2**30


def secret(name: str) -> str | None:
    """The variable's literal value, stripped. ``env`` would read a leading $ as a reference to another variable."""
    value = os.environ.get(env.prefix + name)
    return value and value.strip()

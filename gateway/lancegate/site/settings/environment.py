import os

import environ

env = environ.Env()
env.prefix = "LANCEGATE_"

MIB = 2**20
GIB = 2**30


def secret(name: str) -> str | None:
    """As it was typed, but for spaces around it. ``env`` would take a leading $ for another variable's name."""
    value = os.environ.get(env.prefix + name)
    return value and value.strip()

"""Lets a request name the branch that it expects to write to, so that a session's forgotten SET cannot redirect it."""

from dataclasses import replace

from lancegate.core.caller import Caller
from lancegate.core.guards import Expected, State


def writes_to(caller: Caller, branch: str | None) -> Caller:
    """The caller, set to expect writes to go to ``branch``: a name, ``main``, or None for no expectation.

    ``Context.staging_branch`` checks it.
    """
    return caller if branch is None else replace(caller, expects=Expected([State("staging", branch).tag]))

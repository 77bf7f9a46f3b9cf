"""Lets a request name the branch that it expects to write to, so that a session's forgotten SET cannot redirect it."""

from dataclasses import replace

from lancegate.core.caller import Caller
from lancegate.core.guards import Expected, State


def writes_to(caller: Caller, branch: str | None) -> Caller:
    """``Context.staging_branch`` checks it. Main is named as ``main``, and None expects nothing."""
    return caller if branch is None else replace(caller, expects=Expected([State("staging", branch).tag]))

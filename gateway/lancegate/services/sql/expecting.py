"""Binds a statement to the branch that its sender takes the session's writes to go to."""

from dataclasses import replace

from lancegate.core.caller import Caller
from lancegate.core.guards import Expected, State


def writes_to(caller: Caller, branch: str | None) -> Caller:
    """``Context.staging_branch`` checks it. Main is named as ``main``, and None expects nothing."""
    return caller if branch is None else replace(caller, expects=Expected([State("staging", branch).tag]))

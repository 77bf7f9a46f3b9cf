"""Binds a change to the state that its author was shown, in a console form or in a reply's ETag.

The entrance puts the tags that came back on the ``Caller``. Whatever makes the change calls ``caller.expects.check``
with the state as it is under its lock, or in its transaction.
"""

import json
from collections.abc import Iterable

from django.utils.crypto import salted_hmac

from lancegate.core.errors import Changed


def digest(facts: object) -> str:
    """Keyed, as the facts may be ones that the caller must not guess."""
    text = json.dumps(facts, sort_keys=True, default=str)
    return salted_hmac("lancegate.state", text, algorithm="sha256").hexdigest()[:24]


class State:
    """``kind`` is a noun for what the facts describe. They should include its identity."""

    def __init__(self, kind: str, *facts: object) -> None:
        self.kind, self.tag = kind, f"{kind}.{digest(facts)}"


class Expected:
    """The states that a request counts on. It says nothing of kinds that it has no tag of."""

    def __init__(self, tags: Iterable[str] = ()) -> None:
        self._tags: dict[str, set[str]] = {}
        for tag in tags:
            self._tags.setdefault(tag.partition(".")[0], set()).add(tag)
        self.kinds = frozenset(self._tags)

    def admits(self, state: State) -> bool:
        return state.kind not in self._tags or state.tag in self._tags[state.kind]

    def check(self, *states: State) -> None:
        """Each kind is checked once: the request's later steps build on its first."""
        for state in states:
            if not self.admits(state):
                raise Changed(f"The {state.kind} is no longer as it was shown, so nothing was changed.")
        for state in states:
            self._tags.pop(state.kind, None)


NOTHING = Expected()

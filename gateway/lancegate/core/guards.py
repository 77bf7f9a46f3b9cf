"""Binds a change to the state that its author was shown, in a console form or in a reply's ETag.

The entrance puts the tags that came back on the ``Caller``. Whatever makes the change calls ``caller.expects.check``
with the state as it is under its lock, or in its transaction.
"""

import json
from collections.abc import Iterable

from django.utils.crypto import salted_hmac

from lancegate.core.errors import Changed


def digest(facts: object) -> str:
    """An HMAC of the facts. It is keyed so that a caller cannot use it to guess them."""
    text = json.dumps(facts, sort_keys=True, default=str)
    return salted_hmac("lancegate.state", text, algorithm="sha256").hexdigest()[:24]


class State:
    """A digest of some facts about an object, which should include its identity. ``kind`` is a noun for the object."""

    def __init__(self, kind: str, *facts: object) -> None:
        self.kind, self.tag = kind, f"{kind}.{digest(facts)}"


class Expected:
    """The states that a request expects, as tags. A kind of state for which it has no tag is not checked."""

    def __init__(self, tags: Iterable[str] = ()) -> None:
        self._tags: dict[str, set[str]] = {}
        for tag in tags:
            self._tags.setdefault(tag.partition(".")[0], set()).add(tag)
        self.kinds = frozenset(self._tags)

    def admits(self, state: State) -> bool:
        return state.kind not in self._tags or state.tag in self._tags[state.kind]

    def check(self, *states: State) -> None:
        """Raise Changed if a state is not as expected. Each kind is checked once, as later steps build on the first."""
        for state in states:
            if not self.admits(state):
                raise Changed(f"The {state.kind} is no longer as it was shown, so nothing was changed.")
        for state in states:
            self._tags.pop(state.kind, None)


NOTHING = Expected()

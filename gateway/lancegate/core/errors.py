"""The one family of errors that callers see. Each carries its Lance Namespace code and its HTTP status."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class LancegateError(Exception):
    """An error whose message is safe to show to the caller. ``field`` names the input at fault, for forms."""

    code = 18
    status = 500

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field

    def plain(self) -> "LancegateError":
        """A copy as its nearest class in this module, which another process can rebuild from a name and a message."""
        kind: type[LancegateError] = next(each for each in type(self).__mro__ if each.__module__ == __name__)
        return kind(self.message, field=self.field)

    def body(self) -> dict[str, str | int]:
        return {"error": self.message, "code": self.code}


class Unsupported(LancegateError):
    code, status = 0, 406


class InvalidInput(LancegateError):
    code, status = 13, 400


class ColumnNotFound(InvalidInput):
    code = 12


class SchemaMismatch(InvalidInput):
    code = 20


class PreconditionFailed(InvalidInput):
    status = 412


class TooLarge(InvalidInput):
    status = 413


class Unauthenticated(LancegateError):
    code, status = 16, 401


class Forbidden(LancegateError):
    code, status = 15, 403


class NotFound(LancegateError):
    """Something for which the Namespace spec has no code of its own: a user, a policy, a row."""

    code, status = 13, 404


class NamespaceNotFound(NotFound):
    code = 1


class TableNotFound(NotFound):
    code = 4


class IndexNotFound(NotFound):
    code = 6


class TagNotFound(NotFound):
    code = 8


class VersionNotFound(NotFound):
    code = 11


class BranchNotFound(NotFound):
    code = 22


class Conflict(LancegateError):
    """The request is sound, but the present state does not allow it."""

    code, status = 19, 409


class ConcurrentModification(Conflict):
    """Another writer won, and nothing was written."""

    code = 14


class Changed(Conflict):
    """The state has changed since the caller was shown it, and nothing was written."""

    code, status = 14, 412


class NamespaceNotEmpty(Conflict):
    code = 3


class TableUnreadable(Conflict):
    """The table cannot be read. The status is not 409, which clients would retry in vain."""

    status = 422


class AlreadyExists(Conflict):
    code = 13


class NamespaceExists(AlreadyExists):
    code = 2


class TableExists(AlreadyExists):
    code = 5


class IndexExists(AlreadyExists):
    code = 7


class TagExists(AlreadyExists):
    code = 9


class BranchExists(AlreadyExists):
    code = 23


class Throttled(LancegateError):
    code, status = 21, 429


class Unavailable(LancegateError):
    code, status = 17, 503


class DiskFull(Unavailable):
    def __init__(self, message: str = "The server's disk is full.", *, field: str | None = None) -> None:
        super().__init__(message, field=field)


def is_refusal(error: BaseException) -> bool:
    """Whether a write that raised this has certainly not been made. After a failure of storage, nobody knows."""
    return isinstance(error, InvalidInput | Forbidden | NotFound | Conflict) and not isinstance(error, TableUnreadable)


@contextmanager
def on_failure(undo: Callable[[], object]) -> Iterator[None]:
    """Call ``undo`` if the block raises anything at all."""
    try:
        yield
    except BaseException:
        undo()
        raise

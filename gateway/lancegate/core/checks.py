"""What a version must satisfy to be published."""

from dataclasses import dataclass

from lancegate.core.errors import Conflict

MAX_FILTERS = 100


@dataclass(frozen=True)
class Checks:
    filters: tuple[str, ...] = ()  # each must be true of every row
    unique_key: tuple[str, ...] = ()
    min_rows: int | None = None
    max_dropped_rows: int | None = None

    def __bool__(self) -> bool:
        return self != Checks()


NO_CHECKS = Checks()


@dataclass(frozen=True)
class Finding:
    """One check's result. ``rows`` counts the rows that broke it or are missing, or is None if it could not run."""

    check: str
    is_saved: bool
    passed: bool
    rows: int | None
    message: str
    kind: str = "filter"  # or key, key_on_main, count or drop


class ChecksFailed(Conflict):
    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(" ".join(finding.message for finding in findings if not finding.passed))
        self.findings = findings


def raise_if_failed(findings: list[Finding]) -> None:
    if not all(finding.passed for finding in findings):
        raise ChecksFailed(findings)

"""What an erasure does to one table, in names and numbers. It holds no value."""

from collections.abc import Iterable
from typing import Any

from lancegate.core.versions import MAIN
from lancegate.engine.erasure.plans import Plan
from lancegate.engine.format.histories import Member, Version

Report = dict[str, Any]


def of(plan: Plan, member: Member) -> Report:
    kept = [version for version in plan.kept if version.line.member is member]
    heads = [version for version in kept if version.is_head]
    retired = [each for each in heads if plan.lost[each] and member.is_live and not each.is_needed]
    fragments = {each.piece.names[0] for version in kept for each in version.fragments if plan.changes(each)}
    files = [use for each in plan.rewrites.values() for use in each.uses if use[0].line.member is member]
    indexes = [
        (version, each) for version in kept for each in version.manifest.indexes if each.name in plan.stale_in(version)
    ]
    return {
        "branches": {version.line.branch or MAIN: plan.lost[version] for version in heads if plan.lost[version]},
        "tags": {tag: plan.lost[version] for version in kept if plan.lost[version] for tag in version.tags},
        "versions_removed": by_line([*(each for each in plan.removed if each.line.member is member), *retired]),
        "versions_rewritten": by_line(each for each in kept if plan.lost[each] and each not in retired),
        "fragments_rewritten": len(fragments),
        "bytes_rewritten": sum({file.path: file.size for _, file in files}.values()),
        "indexes_rebuilt": sorted({each.name for version, each in indexes if version.must_stay}),
        "has_foreign_files": any(plan.is_foreign(*use) for use in (*files, *indexes)),
    }


def by_line(versions: Iterable[Version]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for version in sorted(versions, key=lambda each: each.number):
        found.setdefault(version.line.branch or MAIN, []).append(version.number)
    return found


def merged(earlier: Any, later: Any) -> Any:
    """Combines two reports, because a later search, as after a crash, finds only what is left."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {name: merged(earlier.get(name), later.get(name)) for name in (*earlier, *later)}
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return sorted({*earlier, *later}) if isinstance(earlier, list) else max(earlier, later)

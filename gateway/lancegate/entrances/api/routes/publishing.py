"""Publishing a branch or a tag, and the checks and protection that a table keeps."""

from dataclasses import replace
from typing import Any

from rest_framework import serializers

from lancegate.core.checks import MAX_FILTERS, NO_CHECKS, Checks
from lancegate.core.names import TableRef
from lancegate.door.versions import protection
from lancegate.entrances.api.parsing import Body, Shown, Values, names
from lancegate.entrances.api.routes.versions import PointBody, PointShown, TargetBody, expected_point
from lancegate.entrances.api.views import View, operation, point_in_history
from lancegate.services.versions import versioning


def _row_count(help_text: str) -> serializers.IntegerField:
    return serializers.IntegerField(
        min_value=0, max_value=2**63 - 1, required=False, allow_null=True, help_text=help_text
    )


class ChecksBody(Body):
    checks = names(max_length=MAX_FILTERS, help_text="Filters that every row must satisfy.")
    unique_key = names(max_length=32, help_text="Columns whose values no two rows may share.")
    min_rows = _row_count("The fewest rows that readers may be left with.")
    max_dropped_rows = _row_count("The most by which their count of rows may fall.")


class PublishBranchBody(ChecksBody):
    version = serializers.IntegerField(
        min_value=0, required=False, help_text="Of the branch. The default is its latest."
    )
    dry_run = serializers.BooleanField(default=False, help_text="Change nothing, and report failed checks with 200.")


class PublishTagBody(TargetBody, ChecksBody):
    expected = PointBody(allow_null=True, help_text="Where you saw the tag, or null if it is to be new.")
    dry_run = serializers.BooleanField(default=False, help_text="Change nothing, and report failed checks with 200.")


class ProtectionBody(ChecksBody):
    protected = serializers.BooleanField(required=False, help_text="Whether main takes changes only by a publish.")


class CheckResultShown(Shown):
    check = serializers.CharField()
    saved = serializers.BooleanField(source="is_saved")
    passed = serializers.BooleanField()
    rows = serializers.IntegerField(allow_null=True, help_text="How many broke it. Null if it could not run.")
    message = serializers.CharField()


class PublishedShown(Shown):
    version = serializers.IntegerField(help_text="The version that readers now get.")
    source = PointShown(help_text="The version that was checked.")
    changed = serializers.BooleanField(help_text="False if readers had all of it already.")
    rows = serializers.IntegerField()
    passed = serializers.BooleanField()
    checks = CheckResultShown(source="findings", many=True)
    indexes_left_behind = names(help_text="Indexes that the branch has and main does not.")


class ProtectionShown(Shown):
    """Under a row filter or a mask, all but `protected` are null."""

    protected = serializers.BooleanField()
    checks = names(source="checks.filters", allow_null=True)
    unique_key = names(source="checks.unique_key", allow_null=True)
    min_rows = serializers.IntegerField(source="checks.min_rows", allow_null=True)
    max_dropped_rows = serializers.IntegerField(source="checks.max_dropped_rows", allow_null=True)


def _checks(body: Values, unless_given: Checks = NO_CHECKS) -> Checks:
    lists = {"checks": "filters", "unique_key": "unique_key"}
    given: dict[str, Any] = {field: tuple(body[name]) for name, field in lists.items() if name in body}
    return replace(
        unless_given, **given, **{name: body[name] for name in ("min_rows", "max_dropped_rows") if name in body}
    )


class PublishBranch(View, path="tables/<str:name>/branches/<path:branch>/publish"):
    @operation(body=PublishBranchBody, reply=PublishedShown)
    def post(self, name: str, branch: str, body: Values) -> object:
        """Give main the branch's changes in one commit. A failed check or a conflict is a 409, and changes nothing."""
        ref, dry_run = TableRef.parse(name), body["dry_run"]
        return versioning.publish_branch(
            self.caller, ref, branch, _checks(body), version=body.get("version"), dry_run=dry_run
        )


class PublishTag(View, path="tables/<str:name>/tags/<str:tag>/publish"):
    @operation(body=PublishTagBody, reply=PublishedShown)
    def post(self, name: str, tag: str, body: Values) -> object:
        """Check a version and move the tag to it, if the tag still points where you saw it."""
        ref, dry_run, expected = TableRef.parse(name), body["dry_run"], expected_point(body["expected"])
        return versioning.publish_tag(
            self.caller, ref, tag, point_in_history(body), _checks(body), expected=expected, dry_run=dry_run
        )


class Protection(View, path="tables/<str:name>/protection"):
    guard = "protection"

    @operation(reply=ProtectionShown)
    def get(self, name: str) -> object:
        table = self.open(name, "read protection")
        state = protection.state(table)  # first, so that the ETag is never newer than what is shown
        return self.tagged(protection.get_protection(table), state)

    @operation(body=ProtectionBody, reply=ProtectionShown)
    def patch(self, name: str, body: Values) -> object:
        """Save checks that gate every publish, or protect main. What is left out stays as it is."""
        table = protection.open_to_protect(self.caller, TableRef.parse(name))
        saved = (
            _checks(body, protection.get_protection(table).checks or NO_CHECKS) if body.keys() - {"protected"} else None
        )
        return protection.set_protection(table, protected=body.get("protected"), saved=saved)

"""The revisions of each policy."""

from django.db.models import QuerySet

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import NotFound
from lancegate.door.access import decisions
from lancegate.records.iam.models import Policy, PolicyRevision

KEPT = 100  # revisions kept for each policy. The audit log has every change


def note(caller: Caller, name: str) -> None:
    """Save a revision if the policy differs from its last. Call it in the transaction that changes or deletes it."""
    policy, revisions = Policy.objects.filter(name=name).first(), PolicyRevision.objects.filter(policy=name)
    document, last = policy and policy.document(), revisions.order_by("number").last()
    if document != (last and last.document):
        number, saved_at = last.number + 1 if last else 1, policy.filters_saved_at if policy else {}
        revisions.create(policy=name, number=number, author=caller.user, document=document, filters_saved_at=saved_at)
        revisions.filter(number__lte=number - KEPT).delete()


def list_revisions(caller: Caller, name: str) -> QuerySet[PolicyRevision]:
    """The policy's revisions, newest first. They outlive a deleted policy."""
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"read the history of the policy {name}")
    revisions = PolicyRevision.objects.filter(policy=name).order_by("-number")
    if not revisions.exists():
        raise NotFound(f"There is no policy {name!r}, and there was none.")
    return revisions


def deleted_policies(caller: Caller) -> list[str]:
    decisions.require_to_look(caller, Action.MANAGE_IAM, "list policies")
    gone = PolicyRevision.objects.exclude(policy__in=Policy.objects.values("name")).filter(document__isnull=True)
    return list(dict.fromkeys(gone.order_by("-time").values_list("policy", flat=True)[:KEPT]))

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names
from lancegate.entrances.api.views import View, operation
from lancegate.services.people import iam_plans, policy_history

YAML = "application/yaml"


class IamFile(Body):
    file = exact_text(help_text="YAML, as `GET iam/export` gives it.")
    prune = serializers.BooleanField(default=False, help_text="Delete what is missing from the file's sections.")


class IamChangeShown(Shown):
    kind = serializers.CharField()
    name = serializers.CharField()
    verb = serializers.CharField(help_text="`create`, `change` or `delete`.")
    diff = names()


class IamEffectShown(Shown):
    users = names()
    resources = names()
    gains = names(source="difference.gains")
    loses = names(source="difference.loses")
    changes = names(source="difference.changes", help_text="Of row filters and masks.")


class IamPlanShown(Shown):
    changes = IamChangeShown(many=True)
    effects = IamEffectShown(many=True)


class RevisionShown(Shown):
    number = serializers.IntegerField()
    time = serializers.DateTimeField()
    author = serializers.CharField()
    policy = serializers.DictField(source="document", allow_null=True, help_text="Null where it was deleted.")


class _Planning(View):
    def shown(self, plan: iam_plans.Plan) -> object:
        return self.tagged(plan, plan.state)


class IamExport(View, path="iam/export"):
    content_negotiation_class = AnyAccept

    @operation(responses={(200, YAML): OpenApiTypes.OBJECT})
    def get(self) -> HttpResponse:
        """Users, groups and policies, with no password or key."""
        return HttpResponse(iam_plans.export(self.caller), content_type=f"{YAML}; charset=utf-8")


class IamPlan(_Planning, path="iam/plan"):
    post_reads = True

    @operation(body=IamFile, reply=IamPlanShown)
    def post(self, body: Values) -> object:
        """What the file would change, and who would gain and lose what."""
        return self.shown(iam_plans.plan_file(self.caller, **body))


class IamApply(_Planning, path="iam/apply"):
    guard = "iam"

    @operation(body=IamFile, reply=IamPlanShown)
    def post(self, body: Values) -> object:
        """Make all of the file's changes, or none. With a plan's ETag in `If-Match`, only if they are that plan's."""
        return self.shown(iam_plans.apply(self.caller, iam_plans.plan_file(self.caller, **body)))


class Revisions(View, path="policies/<str:name>/revisions"):
    @operation(items=RevisionShown)
    def get(self, name: str) -> object:
        """The forms that a policy has had, newest first."""
        return policy_history.list_revisions(self.caller, name)


class RestoreRevision(_Planning, path="policies/<str:name>/revisions/<int:number>/restore"):
    guard = "iam"

    @operation(reply=IamPlanShown)
    def get(self, name: str, number: int) -> object:
        """What going back to this form would do."""
        return self.shown(iam_plans.plan_going_back(self.caller, name, number))

    @operation(reply=IamPlanShown)
    def post(self, name: str, number: int) -> object:
        """Give the policy this form again, even if it has been deleted."""
        return self.shown(iam_plans.apply(self.caller, iam_plans.plan_going_back(self.caller, name, number)))

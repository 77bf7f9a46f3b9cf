from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.paging import Page
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Body, Shown, exact_text, names
from lancegate.entrances.api.views import View, etag, listing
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


def _shown(plan: iam_plans.Plan) -> Response:
    return Response(IamPlanShown(plan).data, headers=etag(plan.state))


class IamExport(View):
    content_negotiation_class = AnyAccept

    @extend_schema(responses={(200, YAML): OpenApiTypes.OBJECT})
    def get(self, request: Request) -> HttpResponse:
        """Users, groups and policies, with no password or key."""
        return HttpResponse(iam_plans.export(self.caller), content_type=f"{YAML}; charset=utf-8")


class IamPlan(View):
    post_reads = True

    @extend_schema(request=IamFile, responses=IamPlanShown)
    def post(self, request: Request) -> Response:
        """What the file would change, and who would gain and lose what."""
        return _shown(iam_plans.plan_file(self.caller, **self.body(IamFile)))


class IamApply(View):
    guard = "iam"

    @extend_schema(request=IamFile, responses=IamPlanShown)
    def post(self, request: Request) -> Response:
        """Make all of the file's changes, or none. With a plan's ETag in `If-Match`, only if they are that plan's."""
        return _shown(iam_plans.apply(self.caller, iam_plans.plan_file(self.caller, **self.body(IamFile))))


class Revisions(View):
    @extend_schema(responses=listing(RevisionShown))
    def get(self, request: Request, name: str) -> Response:
        """The forms that a policy has had, newest first."""
        return self.page(RevisionShown, Page(list(policy_history.list_revisions(self.caller, name)), None))


class RestoreRevision(View):
    guard = "iam"

    @extend_schema(responses=IamPlanShown)
    def get(self, request: Request, name: str, number: int) -> Response:
        """What going back to this form would do."""
        return _shown(iam_plans.plan_going_back(self.caller, name, number))

    @extend_schema(request=None, responses=IamPlanShown)
    def post(self, request: Request, name: str, number: int) -> Response:
        """Give the policy this form again, even if it has been deleted."""
        return _shown(iam_plans.apply(self.caller, iam_plans.plan_going_back(self.caller, name, number)))


urlpatterns = [
    path("iam/export", IamExport.as_view()),
    path("iam/plan", IamPlan.as_view()),
    path("iam/apply", IamApply.as_view()),
    path("policies/<str:name>/revisions", Revisions.as_view()),
    path("policies/<str:name>/revisions/<int:number>/restore", RestoreRevision.as_view()),
]

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.model_specs import KINDS, POOLINGS, TASKS
from lancegate.core.paging import Page
from lancegate.entrances.api.parsing import Body, Shown, exact_text
from lancegate.entrances.api.views import View, listing
from lancegate.services.derived import models


class ModelChange(Body):
    url = serializers.CharField(required=False, help_text="For openai, such as http://localhost:11434/v1.")
    api_key = serializers.CharField(required=False, allow_blank=True, help_text="Stored encrypted, and never shown.")


class NewModel(ModelChange):
    name = serializers.CharField()
    kind = serializers.ChoiceField(KINDS)
    task = serializers.ChoiceField(TASKS, required=False, help_text="A local model's files tell. Else embed.")
    source = serializers.CharField(required=False, help_text="For onnx: a name on Hugging Face, or a folder.")
    commit = serializers.CharField(required=False, help_text="On Hugging Face. The default is the latest.")
    file = serializers.CharField(required=False, help_text="The default is onnx/model.onnx or model.onnx.")
    pooling = serializers.ChoiceField(POOLINGS, required=False)
    normalize = serializers.BooleanField(required=False)
    model = serializers.CharField(required=False, help_text="For openai: the model's name at the endpoint.")
    max_tokens = serializers.IntegerField(required=False, min_value=8, max_value=2**20)
    query_prefix = exact_text(required=False, allow_blank=True, max_length=1000)
    document_prefix = exact_text(required=False, allow_blank=True, max_length=1000)


class ModelUse(Shown):
    table = serializers.CharField()
    column = serializers.CharField()


class ModelShown(Shown):
    name = serializers.CharField()
    kind = serializers.CharField()
    task = serializers.CharField()
    revision = serializers.CharField(help_text="Two models with the same one give the same vectors.")
    dimensions = serializers.IntegerField(allow_null=True)
    max_tokens = serializers.IntegerField(allow_null=True)
    pooling = serializers.CharField(allow_null=True)
    normalize = serializers.BooleanField(allow_null=True)
    query_prefix = serializers.CharField()
    document_prefix = serializers.CharField()
    source = serializers.CharField(allow_null=True)
    commit = serializers.CharField(allow_null=True)
    url = serializers.CharField(allow_null=True, help_text="Text is sent there.")
    model = serializers.CharField(allow_null=True)
    has_api_key = serializers.BooleanField()
    has_changed = serializers.BooleanField(help_text="The endpoint gives other vectors than it did, so is not used.")
    used_by = ModelUse(many=True, allow_null=True)
    created_at = serializers.DateTimeField()


class Models(View):
    @extend_schema(operation_id="models_list", responses=listing(ModelShown))
    def get(self, request: Request) -> Response:
        return self.page(ModelShown, Page(models.list_models(self.caller), None))

    @extend_schema(request=NewModel, responses={201: ModelShown})
    def post(self, request: Request) -> Response:
        """Add a model. The reply comes once it has answered, which for a local one is after its download."""
        return Response(ModelShown(models.add(self.caller, **self.body(NewModel))).data, 201)


class OneModel(View):
    @extend_schema(responses=ModelShown)
    def get(self, request: Request, name: str) -> Response:
        return Response(ModelShown(models.get(self.caller, name)).data)

    @extend_schema(request=ModelChange, responses=ModelShown)
    def patch(self, request: Request, name: str) -> Response:
        """Give an endpoint another address or key. It must still give the same vectors."""
        return Response(ModelShown(models.change(self.caller, name, **self.body(ModelChange))).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Refused while a column is computed with it."""
        models.remove(self.caller, name)
        return Response(status=204)


urlpatterns = [path("models", Models.as_view()), path("models/<str:name>", OneModel.as_view())]

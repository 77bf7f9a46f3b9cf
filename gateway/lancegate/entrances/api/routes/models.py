from rest_framework import serializers

from lancegate.core.model_specs import KINDS, POOLINGS, TASKS
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text
from lancegate.entrances.api.views import View, operation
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


class Models(View, path="models"):
    @operation(items=ModelShown, operation_id="models_list")
    def get(self) -> object:
        return models.list_models(self.caller)

    @operation(body=NewModel, reply=ModelShown, status=201)
    def post(self, body: Values) -> object:
        """Add a model. The reply comes once it has answered, which for a local one is after its download."""
        return models.add(self.caller, **body)


class OneModel(View, path="models/<str:name>"):
    @operation(reply=ModelShown)
    def get(self, name: str) -> object:
        return models.get(self.caller, name)

    @operation(body=ModelChange, reply=ModelShown)
    def patch(self, name: str, body: Values) -> object:
        """Give an endpoint another address or key. It must still give the same vectors."""
        return models.change(self.caller, name, **body)

    @operation()
    def delete(self, name: str) -> None:
        """Refused while a column is computed with it."""
        models.remove(self.caller, name)

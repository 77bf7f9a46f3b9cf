from typing import Any

from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.door.access import decisions
from lancegate.door.catalogs import catalogs, listings
from lancegate.entrances.api.parsing import Body, Shown, Values, names
from lancegate.entrances.api.views import View, operation
from lancegate.records.catalog.models import Catalog
from lancegate.records.catalog.options import DEFAULT_NAMESPACE_KEY, OPTIONS, WAREHOUSE_KEY, Option


def _option_field(option: Option) -> serializers.Field[Any, Any, Any, Any]:
    """To DRF, a dot in a field's source means nesting."""
    common: dict[str, Any] = {"source": _source(option.key), "help_text": option.help or None, "allow_null": True}
    if option.kind is list:
        return names(**common)
    if option.kind is bool:
        return serializers.BooleanField(required=False, **common)
    return serializers.CharField(required=False, allow_blank=True, write_only=option.is_secret, **common)


def _source(key: str) -> str:
    return key.replace(".", " ")


def _take_options(body: Values) -> dict[str, Any]:
    return {key: body.pop(_source(key)) for key in OPTIONS if _source(key) in body}


class CatalogChange(Body):
    name = serializers.CharField(required=False, help_text="Policy statements follow a rename.")
    external_bases = names(help_text="Folders or s3:// prefixes that external blobs may be served from.")
    read_only = serializers.BooleanField(required=False)
    stable_row_ids = serializers.BooleanField(required=False, help_text="For new tables.")

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {key: _option_field(option) for key, option in OPTIONS.items()}


class NewCatalog(CatalogChange):
    name = serializers.CharField()
    impl = serializers.ChoiceField(Catalog.Impl.values, default=Catalog.Impl.DIR.value)
    root = serializers.CharField(
        required=False, allow_null=True, help_text="A folder or an s3:// URI. The default is a new, empty one."
    )

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            DEFAULT_NAMESPACE_KEY: serializers.CharField(
                source="default_namespace",
                required=False,
                help_text="For tables that name none. The default is public.",
            ),
            WAREHOUSE_KEY: serializers.CharField(
                source="warehouse", required=False, help_text="A Polaris catalog's root, where its new tables go."
            ),
        }


class CatalogShown(Shown):
    """The root, the external bases and the flat keys are only for holders of catalog:Manage. Secrets are for nobody."""

    name = serializers.CharField()
    impl = serializers.CharField()
    read_only = serializers.BooleanField()
    stable_row_ids = serializers.BooleanField()
    root = serializers.CharField(required=False)
    external_bases = names()

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            DEFAULT_NAMESPACE_KEY: serializers.CharField(source="default_namespace"),
            WAREHOUSE_KEY: serializers.CharField(source="warehouse", required=False),
            **{key: _option_field(option) for key, option in OPTIONS.items() if not option.is_secret},
        }

    def to_representation(self, instance: Catalog) -> dict[str, Any]:
        shown = {key: value for key, value in super().to_representation(instance).items() if key not in OPTIONS}
        if self.context.get("is_brief"):
            del shown["root"], shown["external_bases"]
            return shown
        return {**shown, **instance.options} | ({WAREHOUSE_KEY: instance.root} if instance.is_polaris else {})


class Catalogs(View, path="catalogs"):
    @operation(items=CatalogShown, operation_id="catalogs_list")
    def get(self) -> Response:
        """List the catalogs that you may use."""
        context = {"is_brief": not decisions.may(self.caller, Action.MANAGE_CATALOGS)}
        results = CatalogShown(listings.list_catalogs(self.caller), many=True, context=context).data
        return Response({"results": results, "next": None})

    @operation(body=NewCatalog, reply=CatalogShown, status=201)
    def post(self, body: Values) -> object:
        """Attach a folder, a prefix on S3 or a Polaris catalog. The connection is tested, and nothing is left there."""
        if warehouse := body.pop("warehouse", None):
            if body["impl"] != Catalog.Impl.POLARIS or body.get("root") not in (None, warehouse):
                raise InvalidInput(f"{WAREHOUSE_KEY} is for catalogs whose impl is polaris, in place of root.")
            body["root"] = warehouse
        options = _take_options(body)
        return catalogs.attach(self.caller, options=options, **body)


class OneCatalog(View, path="catalogs/<str:name>"):
    guard = "catalog"

    @operation(reply=CatalogShown)
    def get(self, name: str) -> object:
        return self.tagged(catalogs.describe(self.caller, name))

    @operation(body=CatalogChange, reply=CatalogShown)
    def patch(self, name: str, body: Values) -> object:
        """Change what is given. New keys are tested first, and null takes a flat key away."""
        new_name, options = body.pop("name", None), _take_options(body)
        return catalogs.change(self.caller, name, new_name=new_name, options=options, **body)

    @operation()
    def delete(self, name: str) -> None:
        """Detach the catalog. Its tables stay where they are."""
        catalogs.detach(self.caller, name)


class Refresh(View, path="catalogs/<str:name>/refresh"):
    @operation(reply=CatalogShown)
    def post(self, name: str) -> object:
        """Look now for tables that other programs have added or removed."""
        return catalogs.refresh(self.caller, name)

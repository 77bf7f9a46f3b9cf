from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.door.access import decisions
from lancegate.door.catalogs import catalogs, listings
from lancegate.entrances.api.parsing import Body, Shown, names
from lancegate.entrances.api.views import View, etag, listing
from lancegate.records import row_states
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


def _take_options(body: dict[str, Any]) -> dict[str, Any]:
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


class Catalogs(View):
    @extend_schema(operation_id="catalogs_list", responses=listing(CatalogShown))
    def get(self, request: Request) -> Response:
        """List the catalogs that you may use."""
        context = {"is_brief": not decisions.may(self.caller, Action.MANAGE_CATALOGS)}
        results = CatalogShown(listings.list_catalogs(self.caller), many=True, context=context).data
        return Response({"results": results, "next": None})

    @extend_schema(request=NewCatalog, responses={201: CatalogShown})
    def post(self, request: Request) -> Response:
        """Attach a folder, a prefix on S3 or a Polaris catalog. The connection is tested, and nothing is left there."""
        body = self.body(NewCatalog)
        if warehouse := body.pop("warehouse", None):
            if body["impl"] != Catalog.Impl.POLARIS or body.get("root") not in (None, warehouse):
                raise InvalidInput(f"{WAREHOUSE_KEY} is for catalogs whose impl is polaris, in place of root.")
            body["root"] = warehouse
        options = _take_options(body)
        return Response(CatalogShown(catalogs.attach(self.caller, options=options, **body)).data, 201)


class OneCatalog(View):
    guard = "catalog"

    @extend_schema(responses=CatalogShown)
    def get(self, request: Request, name: str) -> Response:
        catalog = catalogs.describe(self.caller, name)
        return Response(headers=etag(row_states.state_of(catalog)), data=CatalogShown(catalog).data)

    @extend_schema(request=CatalogChange, responses=CatalogShown)
    def patch(self, request: Request, name: str) -> Response:
        """Change what is given. New keys are tested first, and null takes a flat key away."""
        body = self.body(CatalogChange)
        new_name, options = body.pop("name", None), _take_options(body)
        return Response(
            CatalogShown(catalogs.change(self.caller, name, new_name=new_name, options=options, **body)).data
        )

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Detach the catalog. Its tables stay where they are."""
        catalogs.detach(self.caller, name)
        return Response(status=204)


class Refresh(View):
    @extend_schema(request=None, responses=CatalogShown)
    def post(self, request: Request, name: str) -> Response:
        """Look now for tables that other programs have added or removed."""
        return Response(CatalogShown(catalogs.refresh(self.caller, name)).data)


urlpatterns = [
    path("catalogs", Catalogs.as_view()),
    path("catalogs/<str:name>", OneCatalog.as_view()),
    path("catalogs/<str:name>/refresh", Refresh.as_view()),
]

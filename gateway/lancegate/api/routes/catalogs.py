from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.api.parsing import Body, Shown, names
from lancegate.api.views import View, listing
from lancegate.catalog.models import Catalog
from lancegate.core.actions import Action
from lancegate.door import catalogs, decisions, listings


class CatalogChange(Body):
    name = serializers.CharField(required=False, help_text="Policy statements follow a rename.")
    external_bases = names(help_text="Folders that external blobs may be served from.")
    read_only = serializers.BooleanField(required=False)
    stable_row_ids = serializers.BooleanField(required=False, help_text="For new tables.")


class NewCatalog(CatalogChange):
    name = serializers.CharField()
    impl = serializers.ChoiceField(Catalog.Impl.values, default=Catalog.Impl.DIR.value)
    root = serializers.CharField(required=False, allow_null=True, help_text="The default is a new, empty folder.")


class CatalogShown(Shown):
    name = serializers.CharField()
    impl = serializers.CharField()
    read_only = serializers.BooleanField()
    stable_row_ids = serializers.BooleanField()
    root = serializers.CharField(required=False, help_text="Only for holders of catalog:Manage.")
    external_bases = names(help_text="Only for holders of catalog:Manage.")


class Catalogs(View):
    @extend_schema(operation_id="catalogs_list", responses=listing(CatalogShown))
    def get(self, request: Request) -> Response:
        """List the catalogs that you may use."""
        results: Any = CatalogShown(listings.list_catalogs(self.caller), many=True).data
        if not decisions.may(self.caller, Action.MANAGE_CATALOGS):
            for result in results:
                del result["root"], result["external_bases"]
        return Response({"results": results, "next": None})

    @extend_schema(request=NewCatalog, responses={201: CatalogShown})
    def post(self, request: Request) -> Response:
        """Attach a folder of tables. Nothing is written to it."""
        body = self.body(NewCatalog)
        del body["impl"]
        return Response(CatalogShown(catalogs.attach(self.caller, **body)).data, 201)


class OneCatalog(View):
    @extend_schema(responses=CatalogShown)
    def get(self, request: Request, name: str) -> Response:
        return Response(CatalogShown(catalogs.describe(self.caller, name)).data)

    @extend_schema(request=CatalogChange, responses=CatalogShown)
    def patch(self, request: Request, name: str) -> Response:
        body = self.body(CatalogChange)
        return Response(CatalogShown(catalogs.change(self.caller, name, new_name=body.pop("name", None), **body)).data)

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

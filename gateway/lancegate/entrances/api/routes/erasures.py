from uuid import UUID

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.names import TableRef
from lancegate.entrances.api.parsing import Body, Shown
from lancegate.entrances.api.views import PageQuery, View, listing
from lancegate.services.erasure import receipts


class ReceiptsQuery(PageQuery):
    table = serializers.CharField(required=False)


class ReceiptShown(Shown):
    id = serializers.CharField()
    job = serializers.CharField()
    user = serializers.CharField()
    time = serializers.CharField()
    table = serializers.CharField(help_text="As it was called then.")
    table_id = serializers.CharField()
    rows = serializers.IntegerField()
    rows_changed_since = serializers.IntegerField(help_text="Those that live on with values that no longer match.")
    external_blobs = serializers.IntegerField()
    audit_records = serializers.IntegerField(help_text="Those from which a blob's key was taken.")
    tables = serializers.ListField(child=serializers.DictField(), help_text="What changed in each.")
    beyond_reach = serializers.ListField(child=serializers.DictField())
    public_key = serializers.CharField(help_text="Ed25519, in Base64.")
    signature = serializers.CharField()


class ReceiptToVerify(Body):
    receipt = serializers.DictField()


class ReceiptVerdict(Shown):
    genuine = serializers.BooleanField()


class Receipts(View):
    @extend_schema(operation_id="erasures_list", parameters=[ReceiptsQuery], responses=listing(ReceiptShown))
    def get(self, request: Request) -> Response:
        """The receipts of erasures, newest first. To erase, queue a job of the kind `erase`."""
        query = self.query(ReceiptsQuery)
        table = TableRef.parse(query.pop("table")) if "table" in query else None
        return self.page(ReceiptShown, receipts.list_receipts(self.caller, table, **query))


class OneReceipt(View):
    @extend_schema(responses=ReceiptShown)
    def get(self, request: Request, id: UUID) -> Response:
        return Response(ReceiptShown(receipts.get_receipt(self.caller, id)).data)


class VerifyReceipt(View):
    post_reads = True

    @extend_schema(request=ReceiptToVerify, responses=ReceiptVerdict)
    def post(self, request: Request) -> Response:
        """Whether this server signed exactly this receipt."""
        return Response({"genuine": receipts.is_genuine(self.caller, self.body(ReceiptToVerify)["receipt"])})


urlpatterns = [
    path("erasures", Receipts.as_view()),
    path("erasures/verify", VerifyReceipt.as_view()),
    path("erasures/<uuid:id>", OneReceipt.as_view()),
]

from uuid import UUID

from rest_framework import serializers

from lancegate.entrances.api.parsing import Body, Shown, Values
from lancegate.entrances.api.views import OfTableQuery, View, operation
from lancegate.services.erasure import receipts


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


class Receipts(View, path="erasures"):
    @operation(query=OfTableQuery, items=ReceiptShown, operation_id="erasures_list")
    def get(self, query: Values) -> object:
        """The receipts of erasures, newest first. To erase, queue a job of the kind `erase`."""
        return receipts.list_receipts(self.caller, **query)


class OneReceipt(View, path="erasures/<uuid:id>"):
    @operation(reply=ReceiptShown)
    def get(self, id: UUID) -> object:
        return receipts.get_receipt(self.caller, id)


class VerifyReceipt(View, path="erasures/verify"):
    post_reads = True

    @operation(body=ReceiptToVerify, reply=ReceiptVerdict)
    def post(self, body: Values) -> object:
        """Whether this server signed exactly this receipt."""
        return {"genuine": receipts.is_genuine(self.caller, body["receipt"])}

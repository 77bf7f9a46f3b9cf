from urllib.parse import urlencode

from django.urls import get_script_prefix
from rest_framework import serializers

from lancegate.core.names import TableRef
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text
from lancegate.entrances.api.views import AtQuery, View, operation, point_in_history
from lancegate.entrances.blobs.route import PATH
from lancegate.services.blobs import blob_links


class NewLink(Body, AtQuery):
    table = serializers.CharField()
    column = exact_text()
    key_column = exact_text()
    key_value = exact_text(allow_blank=True, max_length=2000)
    expires_in = serializers.IntegerField(default=3600, help_text="Seconds.")


class LinkShown(Shown):
    url = serializers.URLField()
    expires_at = serializers.DateTimeField()


class Links(View, path="blob-links"):
    @operation(body=NewLink, reply=LinkShown, status=201)
    def post(self, body: Values) -> object:
        """Make a link that gives one blob without credentials, while it lasts and you may read that blob."""
        ref, at = TableRef.parse(body["table"]), point_in_history(body)
        where = blob_links.ColumnAddress(ref, body["column"], body["key_column"], at)
        token, expires_at = blob_links.make_token(self.caller, where, body["key_value"], body["expires_in"])
        url = self.request.build_absolute_uri(f"{get_script_prefix().rstrip('/')}{PATH}?{urlencode({'link': token})}")
        return {"url": url, "expires_at": expires_at}

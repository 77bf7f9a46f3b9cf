from django.urls import path

from lancegate.entrances.triggers.inbound import receive

urlpatterns = [path("<uuid:trigger_id>", receive, name="hook")]

from django.urls import path

from lancegate.hooks.inbound import receive

urlpatterns = [path("<uuid:trigger_id>", receive, name="hook")]

"""One module for each resource. Each lists its ``urlpatterns``, relative to ``/api/v1/``."""

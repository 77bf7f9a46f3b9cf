"""One module for each screen. Each lists its ``urlpatterns``, and any ``sections`` or ``tabs`` that it adds."""

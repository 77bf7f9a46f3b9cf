"""Puts the parts together: settings, URLs, the ASGI front, the command line and the supervisor."""

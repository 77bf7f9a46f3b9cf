"""The processes that work without a request."""

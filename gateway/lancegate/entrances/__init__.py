"""The ways in. Each parses a request, calls one function and renders the result."""

"""The management API under ``/api/v1/``. Views parse, call one service or door function, and render."""

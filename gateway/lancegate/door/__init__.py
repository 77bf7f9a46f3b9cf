"""The one door to Lance data.

``tables.open_table`` decides, audits and returns a handle. The other modules take that handle and give Arrow data
and dataclasses that obey the caller's row filters and masks. Nothing here has a way to skip the decision.
"""

"""Rewrites an expression so that Lance and DataFusion both give it the meaning that PostgreSQL would.

``parser`` reads tokens and hands each step to ``conditions``, ``arithmetic`` or ``functions``, which write it out again
as a ``Term``. ``queries`` does that for every expression of a SQL query. A ``Scope`` says what names mean.
"""

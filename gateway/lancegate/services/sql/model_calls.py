"""Finds a query's calls of ``embed`` and ``extract_text``, and gives DataFusion a function for each."""

import itertools

from lancegate.door.sql import sql_functions
from lancegate.services.sql.context import Context
from lancegate.services.sql.script import Cursor, Patches, Script, Tokens, word_of


class Calls:
    def __init__(self) -> None:
        self.functions: dict[str, sql_functions.SqlFunction] = {}
        # The SQL function's name for each model. Each needs its own, as a function returns vectors of one length.
        self.models: dict[str, str] = {}
        self.splits: list[str | None] = []  # the model of each call of ``chunks``, whose function ``chunking`` adds

    def bind(self, context: Context, script: Script, tokens: Tokens) -> Patches:
        """Add a function for each call. The patches give each call of ``embed`` its function's name."""
        patches = {}
        for place, (token, following) in enumerate(itertools.pairwise(tokens)):
            if following.text != "(" or (name := word_of(token).lower()) not in sql_functions.NAMES:
                continue
            if name != sql_functions.EMBED:
                self.functions[name] = sql_functions.extraction(name)
                continue
            cursor = Cursor(script, tokens, place + 2)
            model = str(context.read_constant(cursor, "a model's name in single quotes"))
            cursor.expect(",")
            if model not in self.models:
                self.models[model] = f"{name}_{len(self.models) + 1}" if self.models else name
                self.functions[self.models[model]] = sql_functions.embedding(context.caller, model)
            patches[token.start] = token.end, self.models[model]
        return patches

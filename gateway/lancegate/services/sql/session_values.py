"""``current_user`` and similar functions, which DataFusion lacks. Each is replaced in the query by a literal."""

from collections.abc import Collection

from lancegate.core.expressions.quoting import quote_string
from lancegate.core.names import join_name
from lancegate.services.sql.messages import Request
from lancegate.services.sql.script import CLOSERS, OPENERS, Cursor, Patches, Script, Tokens, word_of

USER_WORDS = ("CURRENT_USER", "SESSION_USER")
_CLAUSES = ("SELECT", "FROM", "WHERE", "GROUP BY", "ORDER BY", "HAVING", "LIMIT", "UNION", "EXCEPT", "INTERSECT")


def patches(request: Request, script: Script, tokens: Tokens, columns: Collection[str]) -> Patches:
    """Text patches that replace each such word by its value. Without parentheses, a column of that name wins."""
    place, found = request.namespace, {}
    values = {
        **dict.fromkeys(USER_WORDS, request.caller.user),
        **dict.fromkeys(("CURRENT_CATALOG", "CURRENT_DATABASE"), place.catalog),
        "CURRENT_SCHEMA": join_name(place.path),
    }
    words, clauses, taken = ["", *map(word_of, tokens), ""], [""], {name.upper() for name in columns}
    for index, token in enumerate(tokens):
        before, word = words[index : index + 2]
        if token.token_type in OPENERS:
            clauses.append("")
        elif token.token_type in CLOSERS:
            clauses = clauses[:-1] or [""]
        elif word in _CLAUSES:
            clauses[-1] = word
        elif word in values and before not in (".", "AS"):
            cursor = Cursor(script, tokens, index + 1)
            if cursor.accept("(", ")") or word not in taken:
                is_last = cursor.next is None or word_of(cursor.next) in (",", ")", *_CLAUSES)
                is_output = clauses[-1] == "SELECT" and before in ("SELECT", "DISTINCT", ",") and is_last
                alias = f' AS "{word.lower()}"' * is_output
                found[token.start] = tokens[cursor.position - 1].end, f"({quote_string(values[word])}){alias}"
    return found

"""Python source in colour."""

from functools import lru_cache

from pygments.lexers.python import PythonLexer
from pygments.token import Token, is_token_subtype

from tensorstep.core.document import printable
from tensorstep.frontends.tui.rows import Piece, Row

_CLASSES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Name.Function: "defined",
    Token.Name.Class: "defined",
    Token.Name.Decorator: "defined",
}


@lru_cache(maxsize=64)
def coloured(lines: tuple[str, ...]) -> list[Row]:
    """One row for each line. They are read together, since a string may span several."""
    text = "\n".join(printable(line.expandtabs(4)) for line in lines) + "\n"
    rows: list[list[Piece]] = [[]]
    for _, token, value in PythonLexer().get_tokens_unprocessed(text):
        style = next((name for kind, name in _CLASSES.items() if is_token_subtype(token, kind)), "")
        first, *others = value.split("\n")
        rows[-1].append((first, style, None))
        rows += [[(other, style, None)] for other in others]
    return list(rows[: len(lines)])

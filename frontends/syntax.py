"""Python source in pieces, each with the kind by which a frontend colours it."""

from collections.abc import Iterator

from pygments.lexers.python import PythonLexer
from pygments.token import Token, is_token_subtype

_KINDS = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Name.Function: "defined",
    Token.Name.Class: "defined",
    Token.Name.Decorator: "defined",
}


def pieces_of(code: str) -> Iterator[tuple[str, str]]:
    for _, token, text in PythonLexer().get_tokens_unprocessed(code):
        yield (
            text,
            next((kind for family, kind in _KINDS.items() if is_token_subtype(token, family)), ""),
        )

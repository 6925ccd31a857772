"""The screen that lists the keys."""

from tensorstep.core.document import Block, Document, Line, Span, Style, Text

_SECTIONS = {
    "Commands": [
        ("Tab", "Complete a command, option, filter or part of a name"),
        ("Up  Down  Ctrl-R", "Recall commands that begin as typed; search them"),
        ("Enter", "On an empty line: repeat the step or the search"),
        ("Ctrl-C", "Cancel the command, or clear the line"),
        ("Ctrl-D", "Quit"),
    ],
    "The screen": [
        ("PgUp  PgDn  Home  End", "Scroll; so do the wheel and the scroll bar"),
        ("Shift and an arrow", "Scroll by a line, or sideways"),
        ("Left  Right", "The earlier or later screen; add Alt while typing"),
        ("/REGEX", "Search; `/` alone finds the next"),
        ("@3,4", "Go to an element of a tensor"),
    ],
    "Links": [
        ("Tab", "On an empty line: go to the links; or click one"),
        ("Tab  Shift-Tab  j  k", "Choose a link; so do Up and Down"),
        ("Enter  Esc", "Follow it; return to the prompt"),
        ("g  G  Space  b  n  N", "Top, end; page down, up; next match, previous"),
    ],
    "The window": [
        ("Ctrl-O", "Show the program's own output"),
        ("F2", "Free the mouse to select text, or take it again"),
        ("F3", "Hide or show the source"),
        ("Ctrl-L  Ctrl-Z", "Draw again; suspend"),
    ],
}


def _section(title: str, keys: list[tuple[str, str]]) -> Block:
    rows: list[Line] = [[Span(f"  {key:23}", Style.WARM), meaning] for key, meaning in keys]
    return Text([Span(title, Style.STRONG), *rows])


KEYS = Document(
    [
        Text([[Span("help", Style.NAME, "help"), " lists the commands. These are the keys."]]),
        *(_section(title, keys) for title, keys in _SECTIONS.items()),
    ],
    "Keys",
)
KEYS_NOTE = Text([["F1 or ", Span("keys", Style.NAME, "keys"), " lists the keys."]])

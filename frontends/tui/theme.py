"""Colours. Text takes the terminal's own, or mid tones that read on both light and dark."""

from prompt_toolkit.styles import Style

_PLAIN = {
    "alarm": "bold",
    "strong": "bold",
    "link": "underline",
    "mark": "reverse",
    "match": "bold underline",
    "spot": "reverse",
    "title": "reverse",
    "title link": "nounderline",
    "faint": "nounderline",
    "key": "bold",
    "prompt": "bold",
    "keyword": "bold",
    "auto-suggestion": "italic",
    "completion-menu": "reverse",
    "completion-menu.completion.current": "noreverse bold",
}
_COLOURED = _PLAIN | {
    "alarm": "bold ansired",
    "faint": "#808080 nounderline",
    "name": "#0087af nounderline",
    "cold": "#0087af",
    "warm": "#af5f00",
    "match": "#000000 bg:#ffd75f",
    "match spot": "#000000 bg:#ff8700 noreverse bold",
    "title": "#ffffff bg:#005f87",
    "title.finding": "#ffffff bg:#d70000",
    "prompt": "bold #0087af",
    "comment": "#808080",
    "keyword": "#af5fd7",
    "string": "#5f8700",
    "number": "#af5f00",
    "defined": "bold",
    "auto-suggestion": "#808080",
    "completion-menu": "#ffffff bg:#444444",
    "completion-menu.completion.current": "#ffffff bg:#005f87 bold noreverse",
    "completion-menu.meta.completion": "#d0d0d0 bg:#585858",
    "scrollbar.background": "bg:#585858",
    "scrollbar.button": "bg:#a8a8a8",
}


def theme(*, colour: bool) -> Style:
    return Style.from_dict(_COLOURED if colour else _PLAIN)

"""The parts of the window around the prompt, each as rows for a given size."""

from tensorstep.core.document import Style, printable
from tensorstep.frontends.tui.browser import Browser
from tensorstep.frontends.tui.rows import Piece, Row, clipped, text_of, width_of, wrapped

# The links of the frame are no commands: no command holds a control character.
BACK, FORWARD = "\0back", "\0forward"

_MOST_MESSAGE = 4  # rows
_CONTEXT = 100  # lines before the source pane, to tell whether it begins inside a string


def title(browser: Browser, width: int, height: int) -> list[Row]:
    now = browser.situation
    row: list[Piece] = [(" tensorstep ", "strong", None)]
    row += [(f" {printable(now.program)} ", "", None)] * bool(now.program)
    if now.finding:
        return [[*row, (f" ✗ {printable(now.finding)}", "strong", now.explain)]]
    return [_spread(row, [(f"{now.state} ", "", None)], width, " ")]


def heading(browser: Browser, width: int, height: int) -> list[Row]:
    page, sheet = browser.page, browser.page.sheet
    left: list[Piece] = [
        (" ◀ ", "name" if browser.at > 0 else "faint", BACK),
        ("▶ ", "name" if browser.at + 1 < len(browser.pages) else "faint", FORWARD),
        (f" {printable(page.line)} ", "strong", None),
        ("(at an earlier pause) " * page.is_past, "faint", None),
    ]
    place = ""
    if sheet.has(page.height):
        last = min(page.top + page.height, sheet.count)
        total = f"{sheet.count:,}{'' if sheet.is_complete else '+'}"
        place = f" {page.top + 1:,}-{last:,} of {total} "
    return [_spread(left, [(f"{place}─", "faint", None)], width, "─")]


def output(browser: Browser, width: int, height: int) -> list[Row]:
    page = browser.page
    return [clipped(row, width, page.left) for row in page.visible()]


def scroll_bar(browser: Browser, width: int, height: int) -> list[Row]:
    page = browser.page
    if not page.sheet.has(height):
        return []
    total = page.sheet.count * (1 if page.sheet.is_complete else 2)
    size = max(height * height // total, 1)
    start = round((height - size) * page.top / (total - height))
    return [[("█" if start <= y < start + size else "│", "faint", None)] for y in range(height)]


def source(browser: Browser, width: int, height: int) -> list[Row]:
    from tensorstep.frontends.tui.syntax import coloured

    now = browser.situation
    if not (frame := now.frame):
        return []
    label: list[Piece] = [
        ("── ", "faint", None),
        (printable(f"{frame.file}:{frame.line}"), "strong", None),
        (f"  {printable(now.frame_role)} ", "faint", None),
    ]
    first = max(min(frame.line - (height - 1) // 2, len(now.source) - height + 2), 1)
    start = (
        max(first // _CONTEXT - 1, 0) * _CONTEXT + 1
    )  # the same for nearby lines, so it is cached
    numbers = range(start, min(start + 3 * _CONTEXT, len(now.source) + 1))
    codes = coloured(tuple(now.source.get(number, "") for number in numbers))
    rows: list[Row] = [_spread(label, [], width, "─")]
    for number in range(first, min(first + height - 1, len(now.source) + 1)):
        code = codes[number - numbers.start]
        if number == frame.line:
            gutter = (f"▶{number:5} ", "alarm" if now.finding else "name,strong", None)
            code = [(text, f"strong,{style}", None) for text, style, _ in code]
        else:
            gutter = (f" {number:5} ", "faint", None)
        rows.append([gutter, (" ", "", None), *code])
    return rows


def rule(browser: Browser, width: int, height: int) -> list[Row]:
    return [[("─" * width, "faint", None)]]


def message(browser: Browser, width: int, height: int = _MOST_MESSAGE) -> list[Row]:
    if (progress := browser.worker.progress) and (line := progress.line(width)):
        return [[(line, Style.WARM, None)]]
    if not (said := browser.message):
        return []
    return list(wrapped([said._replace(text=said.text[: width * height])], width))[:height]


def hints(browser: Browser, width: int, is_typing: bool) -> list[Row]:
    """The keys that matter now, as many as fit."""
    spot = browser.page.spot
    if browser.is_browsing:
        keys = [("Enter", printable(spot.link))] if spot and spot.link else []
        keys += [("Esc", "prompt"), ("↑↓ Tab", "choose"), ("←→", "screens"), ("F1", "keys")]
    elif is_typing:
        keys = [("Tab", "complete"), ("↑↓", "history"), ("Ctrl-C", "clear"), ("F1", "keys")]
    else:
        again = "next match" if browser.repeat == "/" else f"{printable(browser.repeat)} again"
        keys = [("Enter", again)] if browser.repeat else []
        if browser.situation.state.startswith("paused") and not browser.situation.finding:
            keys += [("s", "step")] * (not browser.repeat) + [("c", "continue")]
        keys += [("?", "help"), ("F1", "keys")]
        keys += [("Ctrl-O", "output")] * bool(browser.session.run)
        keys += [("Tab", "links"), ("←→", "screens")]
        keys += [("Ctrl-D", "quit"), ("/", "search")]
        keys += [("F2", "select text" if browser.takes_mouse else "mouse")]
    row: list[Piece] = []
    for key, meaning in keys:
        hint: list[Piece] = [(f" {key} ", "key", None), (f"{meaning} ", "faint", None)]
        if row and width_of(text_of(row + hint)) > width:
            break
        row += [*hint, (" ", "", None)]
    return [row]


def _spread(left: Row, right: Row, width: int, filler: str) -> Row:
    room = max(width - width_of(text_of(right)), 1)
    left = clipped(left, room)
    return [
        *left,
        (filler * (room - width_of(text_of(left))), "faint" * (filler != " "), None),
        *right,
    ]

"""The window: panes from top to bottom, and the mouse."""

import asyncio
from collections.abc import Callable

from prompt_toolkit.application import Application
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import Input
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Float,
    FloatContainer,
    HSplit,
    Layout,
    SearchBufferControl,
    UIContent,
    UIControl,
    VSplit,
    Window,
)
from prompt_toolkit.layout.processors import AppendAutoSuggestion, BeforeInput
from prompt_toolkit.mouse_events import MouseButton, MouseEvent, MouseEventType
from prompt_toolkit.output import ColorDepth, Output

from tensorstep.frontends.plain import PROMPT
from tensorstep.frontends.tui import panes
from tensorstep.frontends.tui.browser import Browser
from tensorstep.frontends.tui.keys import key_bindings
from tensorstep.frontends.tui.prompt import prompt_buffer
from tensorstep.frontends.tui.rows import Row, clipped, links_in
from tensorstep.frontends.tui.theme import theme

_WHEEL = {MouseEventType.SCROLL_UP: -3, MouseEventType.SCROLL_DOWN: 3}
# In rows:
_FRAME = 5  # the title, heading, rule, prompt and hints
_MOST_SOURCE = 14
_SHORT_OUTPUT = 12  # the source fills what such output leaves
_ENOUGH_OUTPUT = 20  # with less, the source gives way to output that would not fit


class _Pane(UIControl):
    def __init__(self, browser: Browser, draw: Callable[[Browser, int, int], list[Row]]) -> None:
        self._browser, self._draw = browser, draw
        self._rows: list[Row] = []

    def create_content(self, width: int, height: int) -> UIContent:
        self._rows = [clipped(row, width) for row in self._draw(self._browser, width, height)]
        lines = [_fragments(row) for row in self._rows]
        return UIContent(lines.__getitem__, len(lines), show_cursor=False)

    def mouse_handler(self, mouse_event: MouseEvent) -> None:
        browser, (x, y) = self._browser, mouse_event.position
        if mouse_event.event_type in _WHEEL:
            browser.page.scroll(_WHEEL[mouse_event.event_type])
        elif mouse_event.event_type is MouseEventType.MOUSE_UP and y < len(self._rows):
            link = next((link for a, b, link in links_in(self._rows[y]) if a <= x < b), None)
            if link in (panes.BACK, panes.FORWARD):
                browser.turn_page(-1 if link == panes.BACK else 1)
            elif link:
                browser.submit(link)


class _ScrollBar(_Pane):
    def mouse_handler(self, mouse_event: MouseEvent) -> None:
        page = self._browser.page
        if mouse_event.button is MouseButton.LEFT:
            share = mouse_event.position.y / max(page.height - 1, 1)
            page.scroll(round(share * (page.sheet.count - page.height)) - page.top)
        else:
            super().mouse_handler(mouse_event)


def _fragments(row: Row) -> StyleAndTextTuples:
    """The space at the end takes the clicks beyond the text."""
    classes = ((f"class:{'link,' * bool(link)}{style}", text) for text, style, link in row)
    return [*classes, ("", " ")]


def application(
    browser: Browser, input: Input, output: Output, *, colour: bool
) -> Application[str]:
    def pane(draw: Callable[[Browser, int, int], list[Row]], **options: object) -> Window:
        return Window(_Pane(browser, draw), **options)  # type: ignore[arg-type]

    def source_height() -> int:
        rows = output.get_size().rows
        height = min(rows // 4, _MOST_SOURCE) if browser.situation.source else 0
        if height and not browser.page.sheet.has(_SHORT_OUTPUT - 1):
            height = max(height, min(rows - _FRAME - _SHORT_OUTPUT, 2 * _MOST_SOURCE))
        left = rows - height - _FRAME
        has_room = left >= _ENOUGH_OUTPUT or not browser.page.sheet.has(left)
        wanted = has_room if browser.wants_source is None else browser.wants_source
        browser.shows_source = wanted and height > 2
        return height * browser.shows_source

    def message_height() -> int:
        return len(panes.message(browser, output.get_size().columns))

    def fit(app: object) -> None:
        rows, columns = output.get_size()
        browser.fit(max(columns - 1, 1), max(rows - _FRAME - source_height() - message_height(), 1))

    def title_style() -> str:
        is_red = browser.situation.finding or browser.page.document.alarm
        return "class:title.finding" if is_red else "class:title"

    def hints(browser: Browser, width: int, height: int) -> list[Row]:
        return panes.hints(browser, width, is_typing=bool(buffer.text))

    buffer = prompt_buffer(browser)
    recall = SearchBufferControl(input_processors=[BeforeInput("search history: ", "class:prompt")])
    processors = [BeforeInput(PROMPT, "class:prompt"), AppendAutoSuggestion()]
    prompt = Window(
        BufferControl(buffer, processors, search_buffer_control=recall, preview_search=True),
        height=1,
        always_hide_cursor=Condition(lambda: browser.is_browsing),
    )
    body = [
        pane(panes.title, height=1, style=title_style),
        pane(panes.heading, height=1),
        VSplit([pane(panes.output), Window(_ScrollBar(browser, panes.scroll_bar), width=1)]),
        ConditionalContainer(
            pane(panes.source, height=source_height), Condition(lambda: source_height() > 0)
        ),
        pane(panes.rule, height=1),
        ConditionalContainer(
            pane(panes.message, height=message_height), Condition(lambda: message_height() > 0)
        ),
        prompt,
        ConditionalContainer(Window(recall, height=1), is_searching),
        ConditionalContainer(pane(hints, height=1), ~is_searching),
    ]
    menu = Float(CompletionsMenu(max_height=12, scroll_offset=1), xcursor=True, ycursor=True)
    app: Application[str] = Application(
        Layout(FloatContainer(HSplit(body), [menu]), prompt),
        theme(colour=colour),
        include_default_pygments_style=False,
        key_bindings=key_bindings(browser, buffer),
        full_screen=True,
        color_depth=None if colour else ColorDepth.MONOCHROME,
        mouse_support=Condition(lambda: browser.takes_mouse),
        erase_when_done=True,
        terminal_size_polling_interval=None,
        before_render=fit,
        input=input,
        output=output,
    )
    app.ttimeoutlen = app.timeoutlen = 0.05  # Esc is a key of its own
    return app


def follow_size(app: Application[str]) -> None:
    """Only the main thread is told of a new size, and prompt_toolkit's polling starts too late."""

    async def poll(size: object) -> None:
        while True:
            await asyncio.sleep(0.1)
            if size != (size := app.output.get_size()):
                app.invalidate()

    app.create_background_task(poll(app.output.get_size()))

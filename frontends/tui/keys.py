"""What the keys do. The prompt has prompt_toolkit's Emacs keys besides."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, Filter, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from tensorstep.frontends.tui.browser import Browser
from tensorstep.frontends.tui.prompt import complete

SHOW_OUTPUT = "output"  # what the application ends with when it is to come back
_SIDEWAYS = 20  # columns


def key_bindings(browser: Browser, buffer: Buffer) -> KeyBindings:
    bindings = KeyBindings()
    anytime = ~is_searching
    browsing = Condition(lambda: browser.is_browsing)
    untyped = anytime & Condition(lambda: not buffer.text)

    def on(keys: str, when: Filter, action: Callable[[], object]) -> None:
        def handle(event: KeyPressEvent) -> None:
            browser.message = None
            action()

        for key in keys.split():
            bindings.add(*key.split("+"), filter=when)(handle)

    def to_end() -> None:
        if browser.page.sheet.is_complete:
            browser.page.to_end()
        else:
            browser.worker.submit("going to the end", browser.page.to_end)

    def select(direction: int, by_row: bool = False) -> None:
        browser.is_browsing = True
        browser.page.select(direction, by_row=by_row)

    def follow() -> None:
        if (spot := browser.page.spot) and spot.link:
            browser.is_browsing = False
            browser.submit(spot.link)

    def to_prompt() -> None:
        browser.is_browsing, browser.page.spot, browser.page.pattern = False, None, None

    def toggle_source() -> None:
        browser.wants_source = not browser.shows_source

    def interrupt() -> None:
        if browser.worker.progress:
            browser.worker.cancel()
        elif buffer.text or browser.is_browsing:
            buffer.reset()
            to_prompt()
        else:
            browser.say("Ctrl-D quits.")

    def tab() -> None:
        if buffer.complete_state:
            buffer.complete_next()
        elif browser.worker.progress is None:
            complete(browser, buffer)

    def search(direction: int) -> None:
        browser.worker.submit("searching", partial(browser.search, "", direction))

    # Where two apply, the later one wins.
    @bindings.add("<any>", filter=browsing)
    def _(event: KeyPressEvent) -> None:
        if event.data.isprintable():
            to_prompt()
            buffer.insert_text(event.data)

    on("pageup", anytime, lambda: browser.page.scroll(2 - max(browser.height, 3)))
    on("pagedown", anytime, lambda: browser.page.scroll(max(browser.height, 3) - 2))
    on("s-up c-up", anytime, lambda: browser.page.scroll(-1))
    on("s-down c-down", anytime, lambda: browser.page.scroll(1))
    on("s-left", anytime, lambda: browser.page.pan(-_SIDEWAYS))
    on("s-right", anytime, lambda: browser.page.pan(_SIDEWAYS))
    on("home", untyped, lambda: browser.page.scroll(-browser.page.top))
    on("end", untyped, to_end)
    on("escape+left", anytime, partial(browser.turn_page, -1))
    on("escape+right", anytime, partial(browser.turn_page, 1))
    on("left", untyped, partial(browser.turn_page, -1))
    on("right", untyped, partial(browser.turn_page, 1))
    on("tab", anytime, tab)
    on("tab", untyped, partial(select, 1))
    on("s-tab", untyped, partial(select, -1))
    on("down j", browsing, partial(select, 1, by_row=True))
    on("up k", browsing, partial(select, -1, by_row=True))
    on("space", browsing, lambda: browser.page.scroll(max(browser.height, 3) - 2))
    on("b", browsing, lambda: browser.page.scroll(2 - max(browser.height, 3)))
    on("g", browsing, lambda: browser.page.scroll(-browser.page.top))
    on("G", browsing, to_end)
    on("n", browsing, partial(search, 1))
    on("N", browsing, partial(search, -1))
    on("enter", browsing, follow)
    on("escape", untyped, to_prompt)
    on("escape", anytime & ~untyped, buffer.cancel_completion)
    on("f1", anytime, partial(browser.submit, "keys"))
    on("f2", anytime, partial(browser.submit, "mouse"))
    on("f3", anytime, toggle_source)
    on("c-c", anytime, interrupt)
    on("c-d", untyped, partial(browser.submit, "quit"))
    on("c-z", anytime, lambda: run_in_terminal(_suspend))
    bindings.add("c-o")(lambda event: event.app.exit(result=SHOW_OUTPUT))

    @bindings.add("<bracketed-paste>", filter=anytime)
    def _(event: KeyPressEvent) -> None:
        to_prompt()
        buffer.insert_text(" ".join(event.data.splitlines()))

    return bindings


def _suspend() -> None:
    os.kill(0, signal.SIGTSTP)
    time.sleep(0.1)  # another thread takes the signal, and this one must not draw before it has

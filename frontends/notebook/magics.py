"""`%%tensorstep` watches a cell, and `%tensorstep` runs a debugger command."""

import os
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from tensorstep.core.document import printable
from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.figures import Figures
from tensorstep.core.grammar import quote, words_of
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.core.trace.opening import open_trace
from tensorstep.frontends.notebook.cells import Cell, as_from_the_cell
from tensorstep.frontends.notebook.displays import Displays
from tensorstep.frontends.notebook.screens import Gallery, show, show_response
from tensorstep.frontends.notebook.watching import conclude, configured_run, stop_of

_NOTHING_OPEN = "watch a cell with %%tensorstep, or use %tensorstep open PATH"


def install(shell: Any) -> None:
    magics = Magics(shell)
    shell.register_magic_function(magics.watch, "cell", "tensorstep")
    shell.register_magic_function(magics.command, "line", "tensorstep")
    shell.set_hook("complete_command", magics.complete, str_key="%tensorstep")
    magics.displays.register(shell.display_formatter.mimebundle_formatter)
    if hasattr(shell, "kernel"):  # IPython in a terminal shows no images
        gallery = Gallery()
        shell.events.register("pre_run_cell", gallery.clear)
        Figures.viewer = gallery.show


class Magics:
    def __init__(self, shell: Any) -> None:
        self.displays = Displays()
        self._shell = shell

    @no_var_expand
    def watch(self, line: str, body: str) -> object:
        """Check every op of the cell, and stop it when a NaN or Inf does harm.

        -o PATH                record a trace; with --record values, --force, --embed-source
        --watch, --exclude RE  which tensors are recorded
        --harmless SITE        never blame these tensors or this line
        -f FILTER              also stop at the first tensor that passes
        --keep-going           report harm, and let the cell finish
        --step, --break SPEC   pause, and take commands in the input box
        -c COMMAND             run a command where it pauses or ends; repeatable
        """
        try:
            run, cell = configured_run(line), Cell(self._shell, body)
            error = cell.execute(run)
        except TensorstepError as refusal:
            raise _usage_error(refusal) from None
        except SyntaxError as mistake:
            raise mistake.with_traceback(None) from None
        self.displays.turn_to(run)
        conclude(run)
        if error is None:
            return cell.result
        is_ours = error is run.signal
        raise stop_of(error) if is_ours else as_from_the_cell(self._shell, error)

    @no_var_expand
    def command(self, line: str) -> None:
        """Run a debugger command on the run or trace that was watched, opened or shown last.

        %tensorstep help       lists the commands
        %tensorstep open PATH  opens a trace; also takes a variable that holds a trace or a run
        %tensorstep open A B   opens A, and compares it with the trace B
        """
        words = [word.text for word in words_of(line)]
        try:
            if words[:1] == ["open"]:
                self._open(words[1:])
            else:
                self._execute(line if words else "help")
        except TensorstepError as refusal:
            raise _usage_error(refusal) from None

    def complete(self, shell: Any, event: Any) -> list[str]:
        """IPython replaces only what follows the last of its own delimiters."""
        line = event.text_until_cursor.partition("tensorstep")[2].lstrip()
        word = line.rpartition(" ")[2]
        kept = len(word) - len(event.symbol)
        return [candidate[kept:] for candidate in self._session().complete(line)]

    def _session(self) -> Session:
        return self.displays.session or Session(Registry())

    def _execute(self, line: str) -> None:
        session, program = self._session(), self.displays.program()
        pause = session.run and session.run.paused
        if error := show_response((program or session).execute(line)):
            remedy = f"; {_NOTHING_OPEN}" * (error == "no trace is open")
            raise TensorstepError(error + remedy)
        if program and session.run and session.run.paused is not pause:
            show(program.display())

    def _open(self, names: list[str]) -> None:
        if len(names) not in (1, 2):
            raise TensorstepError("open takes a path or a variable, and a path to compare it with")
        subject = self._shell.user_ns.get(names[0])
        if not self.displays.turn_to(subject):
            subject = open_trace(os.path.expanduser(names[0]))
        if len(names) == 1:
            show(self.displays.document(subject))
        else:
            self.displays.turn_to(subject)
            self._execute(f"diff -- {quote(names[1])}")


def _usage_error(error: TensorstepError) -> UsageError:
    """IPython shows these as one line."""
    return UsageError(printable(describe(error)))

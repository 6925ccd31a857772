"""The source files and Python stacks of one Debugger V2 file set."""

import re

from google.protobuf.message import DecodeError

from tensorstep.core.model import Frame
from tensorstep.plugins.tfdbg.records import read_events
from tensorstep.plugins.tfdbg.tfdbg_pb2 import Location

# The paths are those of another machine, so only their looks can tell a library.
_LIBRARY = re.compile(
    r".*[/\\](?:(?:site|dist)-packages|lib[/\\]python3\.\d+|Lib)[/\\](.*)"
    r"|.*?(<frozen .*|__autograph_generated_file.*|tensorflow[/\\]python[/\\].*)"
)
# Every stack ends in the debugger, and in the code that calls it for each op.
_PLUMBING = re.compile(r"tensorflow.python.(debug|framework|eager.execute)\b")
_LOST = Frame("<lost>", 0, user=False)


class Stacks:
    def __init__(self, stem: str, warnings: list[str]) -> None:
        self.source: dict[str, dict[int, str]] = {}  # of the user's own files
        files: list[tuple[str, bool] | None] = []
        for event, _, _ in read_events(f"{stem}.source_files", warnings):
            if event is None:
                files.append(None)
            elif library := _LIBRARY.fullmatch(path := event.source_file.path):
                files.append((library[1] or library[2] or path, False))
            else:
                files.append((path, True))
                if lines := event.source_file.lines[:]:
                    self.source[path] = dict(enumerate(lines, 1))
        events = read_events(f"{stem}.stack_frames", warnings)
        places = {e.stack_frame.id: e.stack_frame.line for e, _, _ in events if e}
        if None in files and any(line.file_index >= len(files) for line in places.values()):
            del files[files.index(None) :]  # files go by position, and several were lost at once
        self._frames = {}
        for id, line in places.items():
            if 0 <= line.file_index < len(files) and (file := files[line.file_index]):
                self._frames[id] = Frame(file[0], line.line, line.function, file[1])
        self.unused = set(places)  # the frames that no record has referred to
        self._stacks: dict[bytes, tuple[Frame, ...]] = {}

    def at(self, location: bytes) -> tuple[Frame, ...]:
        if location not in self._stacks:
            try:
                ids = Location.FromString(location).frame_ids[:]
            except DecodeError:
                ids = []
            self.unused.difference_update(ids)
            stack = [self._frames.get(id, _LOST) for id in ids]
            while stack and not stack[-1].user and _PLUMBING.match(stack[-1].file):
                stack.pop()
            self._stacks[location] = tuple(stack)
        return self._stacks[location]

import textwrap

import tensorstep as ts


def interact(session: ts.Session) -> None:
    """Prints the session as Markdown, to paste into a bug report."""
    for line in session.lines(lambda: input("> ")):
        response = session.execute(line)
        with response.showing():  # a Document is lazy, so it can still fail here
            text = str(response.document)
        print(f"### {ts.printable(line)}\n")
        print(textwrap.indent(ts.printable(response.error) if response.error else text, "    "))

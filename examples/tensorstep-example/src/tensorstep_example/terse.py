from __future__ import annotations

import tensorstep as ts


@ts.hookimpl
def tensorstep_render(result: object, view: ts.View) -> ts.Document | None:
    """The verdict as a compiler would put it, so that an editor can jump to the line."""
    if not isinstance(result, ts.Verdict) or not (place := result.culprit):
        return None
    where = ts.Span(f"{place.file}:{place.line}: error: ", ts.Style.ALARM)
    return ts.Document([ts.Text([[where, f"born in {place.op}. {result.headline}"]])], alarm=True)

"""The sessions that tensorstep makes for itself."""

from typing import Any

import onnxruntime

_SILENT = 4
_STOP_SPINNING = "session.force_spinning_stop"


class OwnSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """It runs on the CPU, and is no part of the program."""

    def __init__(self, model: str | bytes, options: Any = None) -> None:
        providers = ["CPUExecutionProvider"]
        super().__init__(model, options or quiet_options(), providers, enable_fallback=0)


def quiet_options() -> Any:
    """What goes wrong is raised, and need not be logged as well."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _SILENT
    return options


def stop_spinning(options: Any) -> None:
    """Unless the options say otherwise, idle threads are to sleep as soon as a call ends."""
    try:
        options.get_session_config_entry(_STOP_SPINNING)
    except RuntimeError:
        options.add_session_config_entry(_STOP_SPINNING, "1")

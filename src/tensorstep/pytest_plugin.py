"""`pytest --tensorstep`. Every pytest run imports this, so the rest waits for the flag."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tensorstep").addoption(
        "--tensorstep",
        action="store_true",
        help="watch each test, and name the op and line of a harmful NaN or Inf",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_tensorstep: do not watch this test under --tensorstep")
    if config.getoption("tensorstep"):
        from tensorstep.frontends.pytest_reports import Watcher

        config.pluginmanager.register(Watcher(config), "tensorstep-watcher")

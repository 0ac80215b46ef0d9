"""Structured logs on standard error, with no patient data in them."""

import logging
import sys
import traceback
from pathlib import Path

import structlog

from mappers.errors import ChartriskError


def configure(role: str | None = None) -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda _logger, _level, event: {**event, "role": role} if role else event,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    # It warns whenever a job is woken while it is already running and due to run again.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)


def describe(error: BaseException) -> dict[str, str]:
    """An error's type and place. Only our own errors' texts are known to hold no patient data."""
    frames = traceback.extract_tb(error.__traceback__)
    place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames[-8:]))
    said = {"detail": str(error)} if isinstance(error, ChartriskError) else {}
    return {"error": type(error).__name__, "at": place, **said}

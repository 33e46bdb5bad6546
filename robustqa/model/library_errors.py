"""Summarizes other libraries' exceptions, and suppresses their warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

MAX_SUMMARY_LENGTH = 200


def summarize_error(error: BaseException) -> str:
    """The message's first line, truncated, or the exception's type if it has no message."""
    return str(error).strip().partition("\n")[0][:MAX_SUMMARY_LENGTH] or type(error).__name__


@contextmanager
def suppress_log_warnings(logger_name: str) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)

"""Shows progress on stderr, and makes sure that Ctrl-C stops a run."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("pipeline")

_SECONDS_BETWEEN_LINES = 5
_interrupted = threading.Event()


@contextmanager
def remembering_interrupts() -> Iterator[None]:
    """Record any Ctrl-C during the block, so that `stop_if_interrupted` can raise it again.

    Some libraries swallow a Ctrl-C or report it as another error, and the run must not go on to publish.
    """

    def interrupt(*details: object) -> None:
        _interrupted.set()
        raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        _interrupted.clear()


def stop_if_interrupted() -> None:
    """Raise `KeyboardInterrupt` if the user pressed Ctrl-C inside `remembering_interrupts`."""
    if _interrupted.is_set():
        raise KeyboardInterrupt


@contextmanager
def counting(unit: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show progress towards `total`, and yield a function that advances it by a given count.

    A terminal gets a progress bar. Anything else gets an occasional log line.
    """
    stop_if_interrupted()
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(f"  {unit}", total=total)
            yield lambda count: bar.advance(task, count)
        return

    done, last_logged = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_logged
        done += count
        if time.monotonic() - last_logged >= _SECONDS_BETWEEN_LINES:
            log.info("  %d of %d %s", done, total, unit)
            last_logged = time.monotonic()

    yield advance

"""Print results as they arrive, and exit with the worst status."""

import logging
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import NoReturn

import click

from pipeline.cli import actions, summary
from pipeline.cli.summary import Outcome
from pipeline.core.progress import log, remembering_interrupts, stop_if_interrupted


class _DisarmingFormatter(logging.Formatter):
    """This formatter keeps GitHub Actions from taking a log line for a workflow command."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the formatted record, with any workflow command in it disarmed."""
        return actions.disarm_commands(super().format(record))


def report(results: Iterable[Outcome], as_json: bool) -> NoReturn:
    """Print each result, then an overview if there are several, and exit with the highest status.

    Progress and failures go to stderr. With `as_json`, stdout gets only one JSON object per result.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_DisarmingFormatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)

    stdout, status, finished = sys.stdout, 0, []

    def show(text: str, ok: bool) -> None:
        click.echo(actions.disarm_commands(text), file=stdout if ok and not as_json else sys.stderr)

    with remembering_interrupts(), redirect_stdout(sys.stderr):  # Libraries' output must stay off stdout.
        try:
            for result in results:
                if result.error:
                    stop_if_interrupted()  # A library may have turned Ctrl-C into this error.
                finished.append(result)
                show(summary.render(result), result.ok)
                if as_json:
                    click.echo(result.model_dump_json(), file=stdout)
                if result.error and actions.is_active():
                    click.echo(actions.annotation(result), err=True)
                status = max(status, result.error.status if result.error else 0)
        except KeyboardInterrupt:
            show("Interrupted. Finished stages are cached.", ok=False)
            status = 130
    if len(finished) > 1:
        show(summary.overview(finished), ok=True)
    if actions.is_active():
        actions.write(finished)
    sys.exit(status)

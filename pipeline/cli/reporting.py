"""Prints results as they come, and exits with the worst status."""

import logging
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import NoReturn

import click

from pipeline.cli import actions, summary
from pipeline.cli.summary import Outcome
from pipeline.core.progress import log, remembering_interrupts, stop_if_interrupted


class _Defusing(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return actions.defused(super().format(record))


def report(results: Iterable[Outcome], as_json: bool) -> NoReturn:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Defusing())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)

    stdout, status, seen = sys.stdout, 0, []

    def say(text: str, ok: bool) -> None:
        click.echo(actions.defused(text), file=stdout if ok and not as_json else sys.stderr)

    with remembering_interrupts(), redirect_stdout(sys.stderr):  # whatever a library prints is progress
        try:
            for result in results:
                if result.error:
                    stop_if_interrupted()
                seen.append(result)
                say(summary.render(result), result.ok)
                if as_json:
                    click.echo(result.model_dump_json(), file=stdout)
                if result.error and actions.is_active():
                    click.echo(actions.annotation(result), err=True)
                status = max(status, result.error.status if result.error else 0)
        except KeyboardInterrupt:
            say("Interrupted. Finished stages are cached.", False)
            status = 130
    if len(seen) > 1:
        say(summary.overview(seen), True)
    if actions.is_active():
        actions.write(seen)
    sys.exit(status)

"""Provide the options and the error reporting that all commands share."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from pipeline.core import resources

JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line on stdout.")


def options_of(command: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that gives a command `--json` and the options that `recipe.options` declares for it.

    They are read from a generated file, since importing their declarations would double the time of `--help`.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        function = JSON(function)
        for usage, text in reversed(json.loads((resources.CONFIGS / "options.json").read_bytes())[command].items()):
            flag, _, value = usage.removesuffix("...").partition(" ")
            kind: dict[str, Any] = (
                {"metavar": value, "multiple": usage.endswith("...")} if value else {"is_flag": True, "default": None}
            )
            function = click.option(flag, help=text, **kind)(function)
        return function

    return decorate


@contextmanager
def failing(subject: str, as_json: bool) -> Iterator[None]:
    """Report a `HubshipError` from the block as a failure of `subject`, and exit with its status."""
    from pipeline.core.errors import HubshipError

    try:
        yield
    except HubshipError as error:
        from pipeline.commands import attempts

        report([attempts.failed(subject, error)], as_json)


def report(results: Iterable[Any], as_json: bool) -> NoReturn:
    """Print the results and exit. This imports `reporting` late, to keep `--help` quick."""
    from pipeline.cli import reporting

    reporting.report(results, as_json)


def report_one(call: Callable[[], Any], failed: Callable[..., Any], as_json: bool) -> NoReturn:
    """Print the result of one API call, and exit.

    If the call raises an error that carries no result, `failed` builds the record to print.
    """
    from pipeline.core.errors import HubshipError

    def outcome() -> Iterator[Any]:
        try:
            yield call()
        except HubshipError as error:
            yield error.result or failed(ok=False, error=error.failure())

    report(outcome(), as_json)

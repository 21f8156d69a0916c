"""What every command uses."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

METRIC = click.option("--metric", metavar="NAME", help="What best goes by.  [default: top1, bbox_mAP or mIoU]")
JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line on stdout.")


@contextmanager
def failing(command: str, as_json: bool) -> Iterator[None]:
    from pipeline.core.errors import HubshipError

    try:
        yield
    except HubshipError as error:
        from pipeline.commands import catalogue

        report([catalogue.failed(command, error)], as_json)


def report(results: Iterable[Any], as_json: bool) -> NoReturn:
    from pipeline.cli import reporting

    reporting.report(results, as_json)

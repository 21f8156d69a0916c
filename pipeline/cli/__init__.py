"""Parse, call, print. Only click is imported up front, which keeps `--help` quick."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import reduce
from typing import Any

import click

import pipeline


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(pipeline.__version__, prog_name="hubship")
def main() -> None:
    """Release timm models to the Hugging Face Hub. What is published is what was proven.

    Exit status: 0 done; 1 a check or gate failed; 2 bad input or usage; 3 a service refused or is unreachable.
    """
    log = logging.getLogger("pipeline")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False


_SHARED = (
    click.option("--revision", metavar="REV", help="Commit, tag or branch of the model.  [default: main]"),
    click.option("--dataset", metavar="D", help="A preset, Hub dataset, folder, parquet or tar.  [default: auto]"),
    click.option("--split", metavar="S", help="Split of the dataset.  [default: validation, or else test]"),
    click.option("--dataset-labels", metavar="SET", help="What the dataset's bare indices mean, such as imagenet-1k."),
    click.option("--limit", metavar="N|all", help="Size of the class-balanced subset.  [default: 1000]"),
    click.option("--seed", type=int, metavar="N", help="Seed of the subset.  [default: 0]"),
    click.option("--expect-top1", type=float, metavar="PERCENT", help="Fail significantly below this on ImageNet-val."),
    click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to compute.  [default: auto]"),
    click.option("--precision", metavar="auto|fp32", help="auto rechecks half precision in fp32.  [default: auto]"),
    click.option("--refresh", is_flag=True, help="Ignore the cache."),
    click.option("--config", metavar="FILE", help="Recipe. A flag beats the recipe, which beats the defaults."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object per model on stdout."),
)


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    return reduce(lambda decorated, option: option(decorated), reversed(_SHARED), command)


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Each finished repo is DIR/<name>/.  [default: releases]")
@click.option("--repo", metavar="NS/NAME", help="Destination; NS/ names a namespace.  [default: the token's owner]")
@click.option("--dry-run", is_flag=True, default=None, help="Build everything, and write nothing to the Hub.")
@click.option("--public/--private", default=None, help="Visibility of a new repo.  [default: private]")
@click.option("--format", metavar="auto|transformers", help="Format of the release.  [default: auto]")
@click.option("--until", metavar="STAGE", help="Stop after fetch, configure, convert, verify, evaluate or card.")
@click.option("--skip", metavar="evaluate", multiple=True, help="Measure and claim no accuracy.")
@_shared_options
def run(sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fetch, configure, convert, verify, evaluate, document and publish each SOURCE.

    SOURCE is a timm name, bare or tagged, or a recipe .yaml. With no token and no --repo, nothing is pushed.
    """
    from pipeline import api

    _report(api.run_all(sources, **options), as_json)


@main.command()
@click.argument("model")
@click.option("--labels", metavar="SET", help="The classes of a model that names none, such as imagenet-1k.")
@click.option("--predictions", metavar="FILE", help="Write each photo's answers to this CSV file.")
@_shared_options
def evaluate(model: str, as_json: bool, **options: Any) -> None:
    """Measure the top-1 and top-5 accuracy of MODEL, through its own preprocessing.

    MODEL is a Hub repo, a folder in Transformers' or timm's format, or a timm name.
    """
    from pipeline import api
    from pipeline.records import Unscored

    def outcome() -> Iterator[Any]:
        try:
            yield api.evaluate(model, **options)
        except api.HubshipError as error:
            yield error.result or Unscored(model=model, error=error.failure())

    _report(outcome(), as_json)


def _report(results: Iterator[Any], as_json: bool) -> None:
    """Prints each result as it comes, and exits with the worst status."""
    from pipeline.cli import summary

    stdout, status = sys.stdout, 0
    with redirect_stdout(sys.stderr):  # whatever a library prints is progress
        try:
            for result in results:
                click.echo(summary.render(result), file=stdout if result.ok and not as_json else sys.stderr)
                if as_json:
                    click.echo(result.model_dump_json(), file=stdout)
                status = max(status, result.error.status if result.error else 0)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished stages are cached.")
            status = 130
    sys.exit(status)

"""Parse, call, print. Only click is imported up front, which keeps `--help` quick."""

import logging
import sys
from contextlib import redirect_stdout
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


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Each finished repo is DIR/<name>/.  [default: releases]")
@click.option("--repo", metavar="NS/NAME", help="Destination; NS/ names a namespace.  [default: the token's owner]")
@click.option("--dry-run", is_flag=True, default=None, help="Build everything, and write nothing to the Hub.")
@click.option("--public/--private", default=None, help="Visibility of a new repo.  [default: private]")
@click.option("--revision", metavar="REV", help="Commit, tag or branch of the source.  [default: main]")
@click.option("--dataset", metavar="D", help="auto, imagenet-1k, mini-imagenet, samples or a folder.  [default: auto]")
@click.option("--split", metavar="S", help="Subfolder of a dataset folder.")
@click.option("--limit", metavar="N|all", help="Size of the class-balanced subset.  [default: 1000]")
@click.option("--seed", type=int, metavar="N", help="Seed of the subset.  [default: 0]")
@click.option("--device", metavar="auto|cpu|cuda[:N]", help="Where to verify and evaluate.  [default: auto]")
@click.option("--precision", metavar="auto|fp32", help="Precision of the evaluation.  [default: auto]")
@click.option("--format", metavar="auto|transformers", help="Format of the release.  [default: auto]")
@click.option("--until", metavar="STAGE", help="Stop after fetch, configure, convert, verify, evaluate or card.")
@click.option("--skip", metavar="evaluate", multiple=True, help="Measure and claim no accuracy.")
@click.option("--refresh", is_flag=True, help="Ignore the cache.")
@click.option("--config", metavar="FILE", help="Recipe. A flag beats the recipe, which beats the defaults.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per source on stdout.")
def run(sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fetch, configure, convert, verify, evaluate, document and publish each SOURCE.

    SOURCE is a timm name, bare or tagged, or a recipe .yaml. With no token and no --repo, nothing is pushed.
    """
    from pipeline import api
    from pipeline.cli import summary

    stdout, status = sys.stdout, 0
    with redirect_stdout(sys.stderr):  # whatever a library prints is progress
        try:
            for result in api.run_all(sources, **options):
                click.echo(summary.render(result), file=stdout if result.ok and not as_json else sys.stderr)
                if as_json:
                    click.echo(result.model_dump_json(), file=stdout)
                status = max(status, result.error.status if result.error else 0)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished stages are cached.")
            status = 130
    sys.exit(status)

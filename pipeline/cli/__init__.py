"""Define the command line, which parses arguments, calls the API and prints the results.

Heavy libraries are imported only when a command needs them, which keeps `--help` quick.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import click

import pipeline
from pipeline.cli import file_commands
from pipeline.cli.shared import JSON, failing, options_of, report, report_one


class _Main(click.Group):
    """This command group rejects badly encoded arguments, and exits with status 130 on Ctrl-C."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, unless one of them or the working directory has bytes that cannot be decoded."""
        for text in [*args, str(Path.cwd())]:
            if re.search("[\ud800-\udfff]", text):  # Python keeps such bytes as surrogates, which JSON cannot hold.
                remedy = "Rename it, or set PYTHONUTF8=1."
                raise click.UsageError(f"{text!r} is not valid in this system's encoding. {remedy}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the chosen command."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which here means that a check failed.
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(pipeline.__version__, prog_name="hubship")
def main() -> None:
    """Release timm models to the Hugging Face Hub, publishing only files that passed verification.

    Exit status: 0 done; 1 a check or gate failed; 2 bad input or usage; 3 a service refused or is unreachable.
    """


@main.command(short_help="Convert, verify, evaluate, document and publish models.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options_of("run")
def run(sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fetch, configure, convert, verify, export, evaluate, document and publish each SOURCE.

    SOURCE is a timm name or a recipe .yaml, a glob of either, a Hub repo or folder in Transformers' or timm's
    format, a checkpoint, a training run's folder, a Keras file, or an ncnn .param. With no token and no --repo,
    nothing is pushed.
    """
    report(pipeline.run_all(sources, **options), as_json)


@main.command(short_help="Score a model on labelled photos.")
@click.argument("model")
@options_of("evaluate")
def evaluate(model: str, as_json: bool, **options: Any) -> None:
    """Score MODEL by the metrics of its task, through its own preprocessing.

    MODEL is a Hub repo, a folder in Transformers' or timm's format, a timm name, or an exported file within a
    repo or a folder.
    """
    from pipeline.commands.records import Unscored

    report_one(lambda: pipeline.evaluate(model, **options), partial(Unscored, model=model), as_json)


@main.command(short_help="Tell which of two models is better, and on which photos.")
@click.argument("a")
@click.argument("b")
@options_of("compare")
def compare(a: str, b: str, as_json: bool, **options: Any) -> None:
    """Score A and B on the same photos, and test whether B is better or worse. The status is 0 either way.

    Each is a model that `evaluate` takes, and both have the same task.
    """
    from pipeline.commands.records import Unscored

    report_one(lambda: pipeline.compare(a, b, **options), partial(Unscored, model=f"{b} against {a}"), as_json)


@main.command(short_help="Check a release, or audit a model against its source.")
@click.argument("model")
@click.option("--against", metavar="SOURCE", help="What MODEL was converted from.")
@options_of("verify")
def verify(model: str, against: str | None, as_json: bool, **options: Any) -> None:
    """Check MODEL's files, card, score and exports against its own release.json. No remote code is run.

    With --against, also audit it against its SOURCE, with the checks that a release must pass. Each is a Hub repo, a
    folder or a timm name; SOURCE may also be a checkpoint or a training run. With --dataset, measure the claimed score
    again, with the claim's own --split, --limit and --seed, and count the answers that differ from SOURCE's.
    """
    failed = partial(pipeline.Audit, model=model, source=against)
    report_one(lambda: pipeline.verify(model, against, **options), failed, as_json)


@main.command("list", short_help="List timm's models and their release formats.")
@click.argument("pattern", default="*")
@JSON
def list_models(pattern: str, as_json: bool) -> None:
    """List timm's pretrained tags that match the glob PATTERN, each with the format it would be released in.

    Nothing is downloaded.
    """
    from pipeline.cli import summary

    with failing(pattern, as_json):
        tags = pipeline.list_models(pattern)
    click.echo("\n".join(tag.model_dump_json() for tag in tags) if as_json else summary.listing(tags))


@main.command(short_help="Publish a folder that `run` built.")
@click.argument("folder")
@options_of("push")
def push(folder: str, as_json: bool, **options: Any) -> None:
    """Publish a FOLDER that `run` built, after rechecking every hash in its release.json."""
    from pipeline.commands import attempts

    attempt = partial(pipeline.push, folder, **options)
    report_one(partial(attempts.outcome, folder, attempt), partial(pipeline.Result, source=folder), as_json)


@main.command()
@click.option("--clean", is_flag=True, help="Remove everything that no running process needs.")
@JSON
def cache(clean: bool, as_json: bool) -> None:
    """Show the cache's location and size."""
    with failing("cache", as_json):
        usage = pipeline.cache(clean=clean)
    freed = f"; freed {usage.freed / 1e9:.2f} GB" if clean else ""
    click.echo(usage.model_dump_json() if as_json else f"{usage.path}: {usage.bytes / 1e9:.2f} GB{freed}")


@main.command(short_help="Check recipes, and print a GitHub Actions matrix.")
@click.argument("recipes", metavar="RECIPE...", nargs=-1, required=True)
@click.option("--repo", metavar="NS/NAME", help="Destination; NS/ names a namespace.  [default: each recipe's]")
@JSON
def matrix(recipes: tuple[str, ...], repo: str | None, as_json: bool) -> None:
    """Check each RECIPE, and print a GitHub Actions matrix of them and their destinations."""
    from pipeline import api

    with failing("matrix", as_json):
        click.echo(json.dumps({"include": api.matrix(recipes, repo)}))


@main.command()
@JSON
def schema(as_json: bool) -> None:
    """Print the JSON Schema of recipes."""
    from pipeline.recipe.schema import build

    click.echo(json.dumps(build(), indent=None if as_json else 2))


for _command in (file_commands.inspect, file_commands.curves, file_commands.collect, file_commands.blend):
    main.add_command(_command)

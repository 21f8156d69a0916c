"""Define the commands that work on files: training runs, checkpoints, and Keras and ncnn models."""

import json
from typing import Any

import click

import pipeline
from pipeline.cli.shared import JSON, failing


@click.command(short_help="Show what a log, run, checkpoint, Keras or ncnn file holds.")
@click.argument("path")
@JSON
def inspect(path: str, as_json: bool) -> None:
    """Show what a training log, a checkpoint, a run's folder, a Keras file or an ncnn .param holds."""
    from pydantic_core import to_json

    from pipeline.cli import file_summary

    with failing(path, as_json):
        inspection = pipeline.inspect(path)
    fields: dict[str, Any] = {"ok": True} | dict(inspection)
    for part in ("log", "checkpoint", "keras", "ncnn"):
        fields |= dict(fields.pop(part) or {})
    click.echo(to_json(fields) if as_json else file_summary.inspection(inspection))


@click.command(short_help="Draw training curves.")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", required=True, help="The .png, .svg or .csv file to write.")
@click.option("--metric", metavar="NAME", multiple=True, help="Draw a panel for this.  [default: main metric and loss]")
@click.option("--xlim", type=(float, float), metavar="FROM TO", help="The steps to show.")
@click.option("--ylim", type=(float, float), metavar="FROM TO", help="The y range of the first metric.")
@click.option("--loss-scale", metavar="linear|log|X", default="linear", help="The loss's axis, or a multiplier.")
@click.option("--fit", type=(float, float), metavar="FROM TO", help="Fit a line to the first metric over these steps.")
@click.option("--extend-to", type=float, metavar="STEP", help="Extend the fitted line to this step.")
@JSON
def curves(logs: tuple[str, ...], out: str, as_json: bool, **options: Any) -> None:
    """Draw the curves of each LOG or run's folder on one plot, or write their points as CSV."""
    from pipeline.cli import file_summary

    with failing(out, as_json):
        fits = pipeline.curves(logs, out, **options)
    fields = {"ok": True, "out": out, "fits": list(map(dict, fits))}
    click.echo(json.dumps(fields) if as_json else file_summary.curves(out, fits))


@click.command(short_help="Keep a run's best and last weights, with its config and log.")
@click.argument("source", metavar="RUN")
@click.option("--out", metavar="DIR", required=True, help="Where the copies go.")
@click.option("--weights", type=click.Choice(["raw", "ema"], case_sensitive=False), help="Keep only these weights.")
@click.option("--metric", metavar="NAME", help="The metric that picks the best.  [default: the run's own, or top1]")
@click.option("--whole", is_flag=True, help="Keep whole checkpoints, with the optimizer, for resuming.")
@click.option("--logs-only", is_flag=True, help="Copy only the config and the log.")
@click.option("--update", is_flag=True, help="Replace files in DIR that differ.")
@click.option("--dry-run", is_flag=True, help="Say what would be written.")
@JSON
def collect(source: str, out: str, as_json: bool, **options: Any) -> None:
    """Copy the config, the log, and the best raw, best EMA and last weights of RUN, a folder or a checkpoint.

    A Keras file is written as a PyTorch state dict.
    """
    from pipeline.cli import file_summary

    with failing(source, as_json):
        result = pipeline.collect(source, out, **options)
    click.echo(result.model_dump_json() if as_json else file_summary.collected(result))


@click.command(short_help="Interpolate two models of one architecture.")
@click.argument("a")
@click.argument("b")
@click.option("--alpha", type=float, metavar="X", required=True, help="A's share of the blend, from 0 to 1.")
@click.option("--out", metavar="PATH", required=True, help="A .param, a checkpoint or a folder, to match A and B.")
@JSON
def blend(a: str, b: str, alpha: float, out: str, as_json: bool) -> None:
    """Write the weighted mean X*A + (1-X)*B of two models' weights.

    A and B are two ncnn models, two checkpoints, or two releases, Hub repos or timm names.
    """
    from pipeline.cli import file_summary

    with failing(out, as_json):
        result = pipeline.blend(a, b, alpha=alpha, out=out)
    click.echo(result.model_dump_json() if as_json else file_summary.blended(result))

"""Format the results of `run`, `push`, `evaluate`, `verify` and `list` for the terminal."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.cli import comparison_summary, release_summary
from pipeline.commands.records import Audit, Evaluation, Listed, Unscored
from pipeline.core.invocation import program
from pipeline.evaluation.comparison.records import Comparison
from pipeline.evaluation.records import Gate, Score
from pipeline.release.publishing import assumptions, description
from pipeline.release.records import Changes
from pipeline.stages.records import Result

type Outcome = Result | Evaluation | Unscored | Audit | Comparison
type Rows = Iterator[tuple[str, str]]  # each row is a label and its text

COLUMNS = ("Model", "Status", "Score", "Result")
_GATE_STATUS = {True: "ok", False: "FAILED", None: "not applied"}


def render(result: Outcome) -> str:
    """Return the full summary of one result, which ends with its error if it failed."""
    lines = []
    if isinstance(result, Result):
        lines = table(result.source, result.revision, _release_rows(result))
        if result.ok and result.folder and not result.publish:
            lines += ["", *_how_to_push(result)]
    elif isinstance(result, Evaluation):
        rows = [*_score_rows(result, result.gate, smoke_test=False), *release_summary.claim_rows(result.claim)]
        lines = table(result.model, result.revision, rows)
    elif isinstance(result, Audit):
        title = (f"{result.model} against {result.source}", None) if result.source else (result.model, result.revision)
        lines = table(*title, [*_audit_rows(result), *release_summary.rows(result)])
    elif isinstance(result, Comparison):
        lines = table(result.model, None, comparison_summary.rows(result))
    if result.error:
        lines += ["", f"Error: {result.error.cause}", result.error.remedy]
    return "\n".join(lines)


def row(result: Outcome) -> tuple[str, str, str, str]:
    """Return the cells that describe one result in a table with `COLUMNS`."""
    if isinstance(result, Result):
        name, score, where = result.source, result.evaluate, _destination(result)
    else:
        name, score, where = result.model, result if isinstance(result, Evaluation) else None, ""
    figure = ""
    if score:
        metric, estimate = score.figures()[0]
        figure = f"{'' if metric.name == 'top1' else metric.title + ' '}{estimate.value:.1f}% of {score.images:,}"
    if result.error:
        return name, f"FAILED ({result.error.status})", figure, " ".join(result.error.cause.split())
    return name, "ok", figure, where


def _destination(result: Result) -> str:
    """Return the URL of a published release, or what a dry run would change, or else the release's folder."""
    if result.publish:
        return result.publish.url + ("" if result.publish.changed else " (unchanged)")
    if not result.changes:
        return _display_path(result.folder)
    return "; ".join(text for _, text in _dry_run_rows(result.changes)).replace("would; ", "would ", 1)


def _display_path(folder: Path | None) -> str:
    """Return the path, relative to the working directory if it is below that."""
    if not folder:
        return ""
    return str(folder.relative_to(Path.cwd()) if Path.cwd() in folder.parents else folder)


def overview(results: Sequence[Outcome]) -> str:
    """Return a table with a row for each result, and how many succeeded."""
    lines = _aligned([COLUMNS, *map(row, results)])
    return "\n".join(["", *lines, f"{sum(result.ok for result in results)} of {len(results)} succeeded."])


def listing(tags: Sequence[Listed]) -> str:
    """Return the table that `list` prints, and how many tags get each format."""
    lines = _aligned([("Tag", "Format", "Reason"), *((tag.name, tag.format, tag.reason) for tag in tags)])
    native = sum(tag.format == "transformers" for tag in tags)
    return "\n".join([*lines, f"{native:,} in Transformers' format, {len(tags) - native:,} in timm's."])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each row, with the cells padded into columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in rows]


def table(name: str, revision: str | None, rows: Iterable[tuple[str, str]]) -> list[str]:
    """Return a blank line, a title and the indented rows, or no lines at all if there are no rows."""
    lines = [f"  {key:<10} {text}" for key, text in rows]
    return ["", name + (f" at commit {revision[:12]}" if revision else ""), *lines] if lines else []


def _score_rows(score: Score, gate: Gate | None, *, smoke_test: bool) -> Rows:
    for n, (metric, (value, low, high)) in enumerate(score.figures()):
        title = metric.title.removesuffix(" accuracy")
        yield "" if n else "accuracy", f"{title} {value:.1f}% (95% interval {low:.1f} to {high:.1f})"
    counted = "" if score.top1_correct is None or score.weighted else f"{score.top1_correct} of "
    too_few = ": a smoke test, too few to claim an accuracy" if smoke_test else ""
    yield "", f"{counted}{score.images} photos of {score.dataset}{too_few}"
    if score.weighted:
        yield "", "its classes differ in size, so each photo counts for its share of the whole split"
    if score.training_photos:
        yield "", "these are training photos, so no accuracy is claimed"
    if score.copies:
        yield "", f"{score.copies:,} copies of other photos were left out"
    if score.matched_by and score.model_classes > score.classes:
        matched = f"{score.classes:,} matched by {score.matched_by}"
        others = (
            "labels without a photo were left out"
            if score.per_label
            else f"all {score.model_classes:,} of the model's competed"
        )
        yield "classes", f"{matched}; {others}"
    for label in sorted(score.per_label, key=lambda label: label.average_precision)[:3]:
        yield "label", f"{label.name}: average precision {label.average_precision:.1f}% on {label.positives} photos"
    for synset, name in score.missing_classes.items():
        yield "", f"the model has no {name} ({synset}), so those photos count as wrong"
    for weak in score.worst_classes:
        yield "weak", f"{weak.name}: {weak.top1_correct} of {weak.images}, most often taken for {weak.mistaken_for}"
    if (rechecks := score.rechecks) and not rechecks.fell_back:
        first, exact = ("the ONNX file in fp32", "PyTorch") if score.forward == "onnx" else (score.precision, "fp32")
        reran = f"{exact} reran {rechecks.rerun} close calls, spot-checked {rechecks.audited} more"
        yield "precision", f"{first} on {score.device}; {reran} and changed {rechecks.changed} answers"
    if gate:
        yield "gate", f"{_GATE_STATUS[gate.ok]}: {gate.detail}"


def _audit_rows(result: Audit) -> Rows:
    for check in result.checks:
        effect = "" if check.effect == "none" else f" ({check.effect})"
        yield check.name, f"{'ok' if check.ok else 'FAILED'}{effect}: {check.detail}"
    if result.checks and result.checks[0].name != "weights":
        yield "weights", "skipped: hubship has no key rules for this family"
    if answers := result.answers:
        yield "answers", f"{answers.changed} of {answers.images} answers on {answers.dataset} differ"
        if answers.model_top1_correct is not None:
            yield "", f"the model has {answers.model_top1_correct} right, and the source {answers.source_top1_correct}"
        else:
            name, value = next(iter(answers.model_metrics.items()))
            yield "", f"the model's {name} is {value:.1f}%, and the source's {answers.source_metrics[name]:.1f}%"


def _release_rows(result: Result) -> Rows:
    if result.format_reason:
        yield "format", f"{result.format}: {result.format_reason}"
    if result.task:
        yield "task", result.task
    if run := result.training:
        step = f" of {run.unit} {run.step}" if run.step is not None else ""
        score = f"; the log gives them {run.metric} {run.score:.6g}" if run.score is not None else ""
        yield "source", f"the {run.weights} weights{step} in {run.checkpoint}{score}"
    yield from (("note", note) for note in result.notes)
    for one in result.assumptions:
        yield "assumed", f"{one.setting} = {json.dumps(one.value)}; {one.evidence or 'nothing backs it'}"
    if classes := result.classes:
        yield "names", f"{classes.count:,} classes, from {classes.first!r} to {classes.last!r}"
    for check in result.verify.checks if result.verify else ():
        yield check.name, f"{'ok' if check.ok else 'FAILED'}: {check.detail}"
    for export in result.export or ():
        yield export.format, f"{'ok' if export.ok else 'FAILED'}: {export.detail}"
    if result.evaluate:
        yield from _score_rows(result.evaluate, result.gate, smoke_test=result.smoke_test)
    yield from (("" if n else "ways", line) for n, line in enumerate(_aligned(way_rows(result))))
    if result.folder:
        yield "folder", _display_path(result.folder)
    if result.changes and result.changes.succession:
        yield from description.rows(result.changes.succession)
    if published := result.publish:
        state = "commit" if published.changed else "already there, in commit"
        visibility = "private" if published.private else "public"
        tagged = f"; tagged {published.tag}" if published.tag else ""
        about = f"{visibility}; {state} {published.commit[:12]}{tagged}; read back and verified"
        yield "proposed" if published.pull_request else "published", f"{published.url} ({about})"
        if published.collection:
            yield "listed", published.collection
    elif result.changes and result.ok:
        yield from _dry_run_rows(result.changes)
    if result.ok:
        for stage, reason in result.skipped.items():
            yield stage, f"skipped: {reason}"


def way_rows(result: Result) -> list[tuple[str, ...]]:
    """Return the cells of the table of the ways to run a release, with its header, or no rows without an export."""
    rows: list[tuple[str, ...]] = []
    for way in result.ways or ():
        leading = next(iter(way.metrics.items()), None)
        score = f"{leading[0]} {leading[1]:.1f}%" if leading else ""
        changed = f"{way.changed} of {way.images}" if way.images else ""
        latency = f"{way.latency_ms:.3g} ms" if way.latency_ms else ""
        rows.append((way.title, f"{way.bytes / 1e6:.1f} MB", score, changed, latency))
    return [("Runtime", "Size", "Score", "Changed", "One photo"), *rows] if rows else []


def _dry_run_rows(changes: Changes) -> Rows:
    verbs = {"add": changes.added, "change": changes.changed, "remove": changes.removed}
    yield "dry run", f"a push to {changes.repo} would{'' if any(verbs.values()) else ' change nothing'}"
    yield from (("", f"{verb} {', '.join(names)}") for verb, names in verbs.items() if names)
    if changes.refusal:
        yield "refused", " ".join(changes.refusal.split())


def _how_to_push(result: Result) -> Iterator[str]:
    """Yield the instructions for publishing a release that was only built."""
    if unstated := assumptions.recipe_lines(result.assumptions):
        yield "Assumptions without evidence stop a push. Score it with --dataset, or correct these lines and give them"
        yield "to `run` in a recipe, as --config:"
        yield from (f"  {line}" for line in unstated)
    if result.smoke_test:
        yield "To push it, first build it with a larger --dataset, a lower --min-images or --skip evaluate."
    repo = result.changes.repo if result.changes else "NS/NAME"
    yield f"{'Then' if result.smoke_test or unstated else 'To push it,'} set HF_TOKEN and run:"
    yield f"  {program()} push {shlex.quote(_display_path(result.folder))} --repo {repo}"

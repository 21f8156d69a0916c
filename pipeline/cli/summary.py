"""What a person reads when a run ends."""

from collections.abc import Iterator

from pipeline.records import Evaluation, Gate, Result, Score, Unscored

Rows = Iterator[tuple[str, str]]


def render(result: Result | Evaluation | Unscored) -> str:
    lines = []
    if isinstance(result, Result):
        lines = _table(result.source, result.revision, _release_rows(result))
        if result.ok and result.folder and not result.publish:
            lines += ["", *_how_to_push(result)]
    elif isinstance(result, Evaluation):
        lines = _table(result.model, result.revision, _score_rows(result, result.gate, smoke_test=False))
    if result.error:
        lines += ["", f"Error: {result.error.cause}", result.error.remedy]
    return "\n".join(lines)


def _table(name: str, revision: str | None, rows: Rows) -> list[str]:
    lines = [f"  {key:<10} {text}" for key, text in rows]
    return ["", name + (f" at commit {revision[:12]}" if revision else ""), *lines] if lines else []


def _score_rows(score: Score, gate: Gate | None, *, smoke_test: bool) -> Rows:
    low, high = score.top1_interval
    yield "accuracy", f"top-1 {score.top1:.1f}% (95% interval {low:.1f} to {high:.1f}), top-5 {score.top5:.1f}%"
    too_few = ": a smoke test, too few to claim an accuracy" if smoke_test else ""
    yield "", f"{score.top1_correct} of {score.images} photos of {score.dataset}{too_few}"
    if score.model_classes != score.classes:
        matched = f"{score.classes:,} matched by {score.matched_by}"
        yield "classes", f"{matched}; all {score.model_classes:,} of the model's competed"
    for synset, name in score.missing_classes.items():
        yield "", f"the model has no {name} ({synset}), so those photos count as wrong"
    for weak in score.worst_classes:
        yield "weak", f"{weak.name}: {weak.top1_correct} of {weak.images}, most often taken for {weak.mistaken_for}"
    if (rechecks := score.rechecks) and not rechecks.fell_back:
        reran = (
            f"fp32 reran {rechecks.rerun} close calls, audited {rechecks.audited} more and changed {rechecks.changed}"
        )
        yield "precision", f"{score.precision} on {score.device}; {reran}"
    if gate:
        yield "gate", f"{ {True: 'ok', False: 'FAILED', None: 'not applied'}[gate.ok] }: {gate.detail}"


def _release_rows(result: Result) -> Rows:
    for check in result.verify.checks if result.verify else ():
        yield check.name, f"{'ok' if check.ok else 'FAILED'}: {check.detail}"
    if result.evaluate:
        yield from _score_rows(result.evaluate, result.gate, smoke_test=result.smoke_test)
    if result.folder:
        yield "folder", str(result.folder)
    if published := result.publish:
        state = "commit" if published.changed else "already there, in commit"
        visibility = "private" if published.private else "public"
        yield "published", f"{published.url} ({visibility}; {state} {published.commit[:12]}; read back and equal)"
    if result.ok:
        for stage, reason in result.skipped.items():
            yield stage, f"skipped: {reason}"


def _how_to_push(result: Result) -> Iterator[str]:
    yield "To push it, set HF_TOKEN and repeat the command with --repo NS/NAME, without --dry-run or --until."
    yield "Finished stages are cached."
    if result.smoke_test:
        yield "A push also needs a larger --dataset or --limit, or --skip evaluate."

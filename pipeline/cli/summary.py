"""What a person reads when a run ends."""

from collections.abc import Iterator

from pipeline.records import Result


def render(result: Result) -> str:
    title = result.source + (f" at commit {result.revision[:12]}" if result.revision else "")
    rows = [f"  {name:<10} {text}" for name, text in _rows(result)]
    lines = ["", title, *rows] if rows else []
    if result.error:
        lines += ["", f"Error: {result.error.cause}", result.error.remedy]
    elif result.folder and not result.publish:
        lines += ["", *_how_to_push(result)]
    return "\n".join(lines)


def _rows(result: Result) -> Iterator[tuple[str, str]]:
    for check in result.verify.checks if result.verify else ():
        yield check.name, f"{'ok' if check.ok else 'FAILED'}: {check.detail}"
    if score := result.evaluate:
        low, high = score.top1_interval
        yield "accuracy", f"top-1 {score.top1:.1f}% (95% interval {low:.1f} to {high:.1f}), top-5 {score.top5:.1f}%"
        smoke_test = ": a smoke test, too few to claim an accuracy" if result.smoke_test else ""
        yield "", f"{score.top1_correct} of {score.images} photos of {score.dataset}{smoke_test}"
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

"""Put a comparison into words. The terminal, the report, a pull request and a job summary all use these."""

from collections.abc import Iterator

from pipeline.evaluation.comparison.records import SIGNIFICANCE, Paired

_MAX_NAME = 80


def verdict(paired: Paired, a: str, b: str) -> str:
    """Return the verdict as a clause. `a` and `b` are what the two models are called."""
    if paired.verdict == "same":
        despite = ", given that neighbours fail in pairs" if paired.p_value < SIGNIFICANCE else ""
        return f"{b} is not significantly better or worse than {a}{despite}"
    by = f" by its {paired.metric_title}" if paired.decided_by == "interval" else ""
    return f"{b} is significantly {paired.verdict} than {a}{by}"


def difference(paired: Paired) -> str:
    """Return the two values of the metric, and their difference with its interval."""
    (before, after), (low, high) = paired.values, paired.interval
    return (
        f"{paired.metric_title} goes from {before:.1f}% to {after:.1f}% on {paired.images:,} shared photos: "
        f"{paired.difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
    )


def photos(paired: Paired) -> str:
    """Return the numbers of photos gained and lost, and the result of the test on them."""
    p_value = "p < 0.0001" if paired.p_value < 0.0001 else f"p = {paired.p_value:.2g}"
    weighted = ", with each photo weighted by its share of the split" if paired.weighted else ""
    return f"{paired.better:,} got better and {paired.worse:,} got worse; {p_value}{weighted}"


def classes(paired: Paired, count: int) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for the `count` classes that lose most, and then for those that gain most."""
    losing = [one for one in paired.classes if one.worse > one.better]
    gaining = [one for one in reversed(paired.classes) if one.better > one.worse]
    for heading, changes in (("worse", losing), ("better", gaining)):
        for one in changes[:count]:
            size = "1 photo" if one.images == 1 else f"{one.images:,} photos"
            yield heading, f"{shortened(one.name, 50)} ({size}): {one.worse:,} lost, {one.better:,} gained"


def shortened(name: str, width: int = _MAX_NAME) -> str:
    """Return a name on one line and at most `width` characters long, with a space for each unprintable character."""
    shown = "".join(letter if letter.isprintable() else " " for letter in name[: width + 1])
    return shown if len(shown) <= width else f"{shown[: width - 3]}..."

"""Says what a push changes, for the terminal, and in Markdown for a commit, a pull request and a job summary."""

from collections.abc import Iterator

from pipeline.evaluation.comparison import wording
from pipeline.release.card_text import escape
from pipeline.release.records import Changes, Succession

_MAX_FILES = 20
_HEADINGS = {
    "version": "Verdict", "change": "Difference", "photos": "Photos", "worse": "Class that got worse",
    "better": "Class that got better", "note": "Note", "breaking": "Breaking change", "changed": "Also changed",
}  # fmt: skip


def rows(succession: Succession, classes: int = 3) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each finding. At most `classes` are named of those that lose, and that gain."""
    earlier = f"the one at commit {succession.commit[:12]}"
    if paired := succession.comparison:
        yield "version", wording.verdict(paired, earlier, "this release")
        yield "change", wording.difference(paired)
        yield "photos", wording.photos(paired)
        yield from wording.classes(paired, classes)
        if succession.note:
            yield "note", succession.note
    else:
        yield "version", f"not compared with {earlier}: {succession.note}"
    yield from (("breaking", change) for change in succession.breaking)
    yield from (("changed", change) for change in succession.other)


def markdown(changes: Changes) -> str:
    """Return the comparison and the changed files. Its first line is always the same for one repo."""
    lines = [f"### What this release changes in {escape(changes.repo)}", ""]
    if changes.succession:
        lines += [f"- **{_HEADINGS[label]}:** {escape(text)}" for label, text in rows(changes.succession, classes=5)]
    else:
        lines.append("- **Verdict:** the repo holds no earlier release of hubship's, so the two share no photos")
    for verb, names in {"added": changes.added, "changed": changes.changed, "removed": changes.removed}.items():
        if names:
            more = f" and {len(names) - _MAX_FILES:,} more" if len(names) > _MAX_FILES else ""
            lines.append(f"- **Files {verb}:** {escape(', '.join(map(wording.shortened, names[:_MAX_FILES])))}{more}")
    return "\n".join(lines)

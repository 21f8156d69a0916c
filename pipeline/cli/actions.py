"""Report to GitHub Actions, with error annotations, a step summary and step outputs."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from pipeline.cli import comparison_summary, summary
from pipeline.cli.summary import Outcome
from pipeline.evaluation.comparison.records import Comparison
from pipeline.release.card_text import escape
from pipeline.release.publishing import description
from pipeline.stages.records import Result


def is_active() -> bool:
    """Return whether this process runs in a GitHub Actions job."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def disarm_commands(text: str) -> str:
    """Return the text with a space inside each `::` or `##[` that GitHub Actions would take for a workflow command.

    The runner obeys any log line that looks like a command, and a file's name can produce one. Outside GitHub Actions
    the text is returned unchanged.
    """
    if not is_active():
        return text
    return re.sub(r"(?m)(^|\r)(\s*):(?=:)", r"\1\2: ", text).replace("##[", "## [")


def annotation(result: Outcome) -> str:
    """Return the workflow command that shows a failed result as an error annotation."""

    def percent_encode(text: str, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda match: f"%{ord(match[0]):02X}", text)

    message = f"{result.error.cause}\n{result.error.remedy}" if result.error else ""
    return f"::error title={percent_encode(summary.row(result)[0], ':,')}::{percent_encode(message, '')}"


def write(results: Sequence[Outcome]) -> None:
    """Write a table of the results to the step's summary, and set the step's outputs."""
    rows = [summary.COLUMNS, ("---",) * len(summary.COLUMNS), *(map(escape, summary.row(result)) for result in results)]
    links = [
        f"- <{result.publish.url}> at commit `{result.publish.commit}`"
        for result in results
        if isinstance(result, Result) and result.publish
    ]
    _append("GITHUB_STEP_SUMMARY", [*(f"| {' | '.join(row)} |" for row in rows), "", *links, ""])
    _append("GITHUB_STEP_SUMMARY", [f"{section}\n" for result in results if (section := _comparison(result))])
    for result in results:
        if isinstance(result, Result) and (ways := summary.way_rows(result)):
            cells = [ways[0], ("---",) * len(ways[0]), *(map(escape, row) for row in ways[1:])]
            _append("GITHUB_STEP_SUMMARY", [escape(result.source), "", *(f"| {' | '.join(r)} |" for r in cells), ""])

    per_result = [_outputs(result) for result in results]
    outputs = (per_result[0] if len(per_result) == 1 else {}) | {"results": json.dumps(per_result)}
    delimiter = uuid4().hex  # It ends a multi-line value, and is random so that no value contains it.
    lines = [
        f"{name}<<{delimiter}\n{value}\n{delimiter}" if re.search("[\r\n]", value) else f"{name}={value}"
        for name, value in outputs.items()
    ]
    _append("GITHUB_OUTPUT", lines)


def _comparison(result: Outcome) -> str | None:
    """Return the part of the summary that compares two models, or a release with the one that it replaces."""
    if isinstance(result, Comparison):
        return "\n".join(f"- **{label}:** {escape(text)}" for label, text in comparison_summary.rows(result))
    if isinstance(result, Result) and result.changes and result.changes.succession:
        return description.markdown(result.changes)
    return None


def _outputs(result: Outcome) -> dict[str, str]:
    """Return the step outputs for one result. Whatever it lacks is an empty string."""
    fields = result.model_dump(mode="json")
    flat = {"source": fields.get("model")} | fields | (fields.get("evaluate") or {}) | (fields.get("publish") or {})
    values = {name: flat.get(name) for name in ("source", "folder", "repo", "commit", "url", "top1")}
    values["metrics"] = json.dumps(flat["metrics"]) if flat.get("metrics") else None
    compared = ((fields.get("changes") or {}).get("succession") or {}).get("comparison") or fields
    values["verdict"] = compared.get("verdict")
    if fields.get("smoke_test") or flat.get("training_photos"):  # Such photos back no claim.
        values["top1"] = values["metrics"] = None
    return {"ok": json.dumps(result.ok)} | {name: "" if value is None else str(value) for name, value in values.items()}


def _append(variable: str, lines: list[str]) -> None:
    """Append lines to the file that an environment variable names, if it is set."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write("\n".join([*lines, ""]))

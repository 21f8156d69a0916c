"""What a GitHub Actions job gets: error annotations, a summary and outputs."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from pipeline.cli import summary
from pipeline.cli.summary import Outcome
from pipeline.release.card_text import escape
from pipeline.stages.records import Result


def is_active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def defused(text: str) -> str:
    """The runner obeys a log line that looks like a command, and a file's name can make one."""
    return re.sub(r"(?m)(^|\r)(\s*):(?=:)", r"\1\2: ", text).replace("##[", "## [") if is_active() else text


def annotation(result: Outcome) -> str:
    def encoded(text: str, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda found: f"%{ord(found[0]):02X}", text)

    message = f"{result.error.cause}\n{result.error.remedy}" if result.error else ""
    return f"::error title={encoded(summary.row(result)[0], ':,')}::{encoded(message, '')}"


def write(results: Sequence[Outcome]) -> None:
    rows = [summary.COLUMNS, ("---",) * len(summary.COLUMNS), *(map(escape, summary.row(result)) for result in results)]
    links = [
        f"- <{result.publish.url}> at commit `{result.publish.commit}`"
        for result in results
        if isinstance(result, Result) and result.publish
    ]
    _append("GITHUB_STEP_SUMMARY", [*(f"| {' | '.join(row)} |" for row in rows), "", *links, ""])

    each = [_outputs(result) for result in results]
    outputs = (each[0] if len(each) == 1 else {}) | {"results": json.dumps(each)}
    end = uuid4().hex  # which no value can hold
    _append(
        "GITHUB_OUTPUT",
        [f"{k}<<{end}\n{v}\n{end}" if re.search("[\r\n]", v) else f"{k}={v}" for k, v in outputs.items()],
    )


def _outputs(result: Outcome) -> dict[str, str]:
    fields = result.model_dump(mode="json")
    found = {"source": fields.get("model")} | fields | (fields.get("evaluate") or {}) | (fields.get("publish") or {})
    values = {name: found.get(name) for name in ("source", "folder", "repo", "commit", "url", "top1")}
    values["top1"] = None if fields.get("smoke_test") else values["top1"]
    return {"ok": json.dumps(result.ok)} | {name: "" if value is None else str(value) for name, value in values.items()}


def _append(variable: str, lines: list[str]) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write("\n".join([*lines, ""]))

"""Render a recipe's own template in Jinja's sandbox.

A recipe may come from a pull request. So its template can load no file, and gets only plain data that the card would
show anyway: a record or a path would have methods that read files.
"""

import json
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pipeline.core.errors import InputError
from pipeline.release import card_text
from pipeline.release.card_contents import CardContents

MAX_CHARACTERS = 1_000_000
_REMEDY = "Correct it. docs/cards.md lists what a template can use."


def compiled(text: str) -> Template:
    """Return the template, or raise `InputError` if its syntax is wrong."""
    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    del environment.globals["lipsum"], environment.filters["random"]  # The same inputs must give the same card.
    environment.filters["text"] = card_text.escape
    try:
        return environment.from_string(text)
    except TemplateSyntaxError as error:
        raise InputError(f"The card's template is wrong in line {error.lineno}: {error.message}", _REMEDY) from None


def render(text: str, contents: CardContents, standard: str) -> str:
    """Return the body of the card. `standard` is the body that hubship would write."""
    template, variables = compiled(text), json.loads(json.dumps(_variables(contents, standard)))
    pieces, length = [], 0
    try:
        for piece in template.generate(variables):
            pieces.append(piece)
            if (length := length + len(piece)) > MAX_CHARACTERS:
                raise ValueError(f"it gives over {MAX_CHARACTERS:,} characters")
    except Exception as error:  # An expression can raise any type.
        raise InputError(f"The card's template cannot be rendered: {str(error)[:300]}.", _REMEDY) from None
    return _with_what_must_be_said("".join(pieces), contents, variables["sections"])


def _with_what_must_be_said(text: str, contents: CardContents, sections: dict[str, str]) -> str:
    """Add a score that the template left out, or gave without its warning. `verify` looks for it on the card."""
    facts, accuracy = contents.facts, sections.get("Accuracy", "")
    warnings = [line for line in accuracy.split("\n") if line.startswith("**")]
    wanted = [f"{facts.score.figures()[0][1].value:.1f}%", *warnings] if facts.score else []
    if not all(words in text for words in wanted):
        text = f"{text.rstrip()}\n\n{accuracy}"
    return f"{card_text.UNTRAINED}\n\n{text}" if facts.source.untrained and card_text.UNTRAINED not in text else text


def _variables(contents: CardContents, standard: str) -> dict[str, Any]:
    facts, lines = contents.facts, standard.split("\n")
    starts = card_text.section_starts(lines)
    parts = ["\n".join(lines[start:end]).strip() for start, end in zip([0, *starts], [*starts, None], strict=True)]
    score = facts.score if facts.claims_score else None
    return {
        "name": facts.source.name,
        "card": standard.strip(),
        "opening": parts[0],
        "sections": {lines[start].removeprefix("## "): part for start, part in zip(starts, parts[1:], strict=True)},
        "task": facts.source.task_name,
        "description": facts.recipe.card.description,
        "base_model": contents.base_model,
        "license": facts.license.name or facts.license.id,
        "classes": facts.source.class_names(),
        "hyperparameters": facts.source.hyperparameters,
        "score": score.model_dump(include={"dataset", "images", "metrics", "intervals"}) if score else None,
        "published": contents.standing.own._asdict() if contents.standing else None,
    }

"""Check what a recipe adds to the card, before the long work. A library is imported only for an option that is set."""

from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.recipe import Recipe

MAX_TEMPLATE_BYTES = 64 * 1024


def require_valid(recipe: Recipe) -> None:
    """Raise `InputError` for a base model, a section or a template that cannot be used."""
    with recipe.blaming("card.base_model"):
        if (base := recipe.card.base_model) and Path(base).exists():
            raise InputError(
                f"The base model {base} is a path on this machine.", "Give the repo that it came from, as NS/NAME."
            )
    with recipe.blaming("card.sections"):
        for title, text in (recipe.card.sections or {}).items():
            _require_closed(title, text)
    with recipe.blaming("card.template"):
        if own := template(recipe):
            from pipeline.release import own_template

            own_template.compiled(own)


def template(recipe: Recipe) -> str | None:
    """Return the text of the recipe's template, if it names one."""
    if not (name := recipe.card.template):
        return None
    path = Path(name).expanduser()
    try:
        if not path.is_file() or not 0 < path.stat().st_size <= MAX_TEMPLATE_BYTES:
            raise ValueError(f"it must be a file of up to {MAX_TEMPLATE_BYTES // 1024} KB that is not empty")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the card's template {name}: {error}.",
            "Check its path, which starts at the working directory, and save it as UTF-8.",
        ) from None


def _require_closed(title: str, text: str) -> None:
    """Raise if a section would swallow the rest of the card."""
    from markdown_it import MarkdownIt

    if MarkdownIt("commonmark").parse(f"{text}\n\n# The next section")[-1].type != "heading_close":
        raise InputError(f"The card's section {title!r} leaves a code block or an HTML block open.", "Close it.")

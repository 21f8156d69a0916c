"""All that a card is written from."""

from dataclasses import dataclass

from pipeline.release.class_results import ClassResults
from pipeline.release.facts import Facts
from pipeline.sources.timm_results import Standing


@dataclass(frozen=True)
class CardContents:
    """The facts of a release, and what only its card shows."""

    facts: Facts
    standing: Standing | None
    class_results: ClassResults | None
    file_sizes: dict[str, int]  # of each file but the card and `release.json`
    own_template: str | None  # the text of the recipe's template

    @property
    def base_model(self) -> str | None:
        """The repo that the weights were fine-tuned from, if that is known."""
        return self.facts.recipe.card.base_model or self.facts.source.base_model

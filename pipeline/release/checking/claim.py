"""Compare the score that a release claims with one that was just measured."""

import math
from contextlib import suppress
from statistics import NormalDist

from pipeline.core.filenames import MANIFEST
from pipeline.evaluation.records import Score
from pipeline.evaluation.statistics import GATE_CONFIDENCE
from pipeline.release.checking import card, card_metadata
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ClaimCheck

# In points. Another machine or JPEG decoder can turn a close call, and this is two of them in a thousand photos.
SAME_PHOTOS_TOLERANCE = 0.2


def compare(release: Published, measured: Score) -> ClaimCheck:
    """Hold the claim to the same score if the photos are its own, and otherwise only to being plausible."""
    score = release.manifest.evaluate
    assert score
    same_photos = measured.fingerprint == score.fingerprint
    ok, detail = _on_the_same_photos(release, measured) if same_photos else _on_other_photos(release, measured)
    return ClaimCheck(ok=ok, detail=detail, same_photos=same_photos, claimed=score.metrics, measured=measured.metrics)


def _claims(release: Published, measured: Score) -> list[tuple[str, str, float]]:
    """Return who claims what, as (the claimant, the metric's name, its value). The card may differ from the record."""
    score = release.manifest.evaluate
    assert score
    claims = [(MANIFEST, name, value) for name, value in score.metrics.items()]
    metrics = card_metadata.metrics_of(release.manifest).values()
    with suppress(ValueError):  # A card that cannot be read claims nothing.
        for result in card_metadata.results_in(card.read(release).metadata):
            is_figure = isinstance(result.value, int | float) and 0 <= result.value <= 100
            if is_figure and result.photos.get("fingerprint") == score.fingerprint:
                claims += [("the card", one.name, result.value) for one in metrics if one.hub_type == result.type]
    return [claim for claim in claims if claim[1] in measured.metrics]


def _on_the_same_photos(release: Published, measured: Score) -> tuple[bool | None, str]:
    if not (claims := _claims(release, measured)):
        return None, "the release claims none of the metrics that were measured"
    titles = {metric.name: metric.title for metric, _ in measured.figures()}
    wrong = [one for one in claims if round(abs(one[2] - measured.metrics[one[1]]), 3) > SAME_PHOTOS_TOLERANCE]
    claimant, name, value = (wrong or claims)[0]
    found = f"on the claim's own {measured.images:,} photos, {titles[name]} is {measured.metrics[name]:.1f}%"
    return not wrong, f"{found}, {'but' if wrong else 'and'} {claimant} claims {value:.1f}%"


def _on_other_photos(release: Published, measured: Score) -> tuple[bool | None, str]:
    score, (metric, estimate) = release.manifest.evaluate, measured.figures()[0]
    assert score
    other = f"these are not the claim's {score.images:,} photos of {score.dataset[:100]}"
    values = [value for _, name, value in _claims(release, measured) if name == metric.name]
    if score.smoke_test or score.training_photos or not values:
        return None, f"{other}, and the release claims no {metric.title} for new photos"
    # Both scores are estimates. The claim's uncertainty is scaled from ours, since its own interval could be forged.
    to_one_sided = NormalDist().inv_cdf(GATE_CONFIDENCE) / NormalDist().inv_cdf(0.975)
    margin = (estimate.high - estimate.value) * to_one_sided * math.sqrt(1 + measured.images / score.images)
    ok = max(values) <= estimate.value + margin
    found = f"{metric.title} of {estimate.value:.1f}% on {measured.images:,} photos"
    verdict = f"is {'not ' if ok else ''}significantly below the claimed {max(values):.1f}%"
    return ok, f"{other}, so this tests only whether it is plausible: {found} {verdict}"

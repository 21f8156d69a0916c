"""Hold a score on ImageNet-val to the model's known accuracy, without heavy imports."""

from pipeline.core.errors import CheckError
from pipeline.evaluation.records import Gate, Score
from pipeline.tasks.shared import wilson

GATE_CONFIDENCE = 0.99  # one-sided
# The intraclass correlation of right answers. It lets the classes' accuracies scatter by 17 points around 80%.
CLASS_CORRELATION = 0.2


def gate(score: Score, given: float | None, published: float | None = None) -> Gate | None:
    """Test whether top-1 is significantly below the ImageNet-val score that the user has `given`, or else timm's.

    Return None if there is neither.
    """
    if (expected := given or published) is None:
        return None
    if score.top1 is None:
        return Gate(expected=expected, ok=None, detail=f"a {score.task} model has no top-1")
    if not score.imagenet_val:
        return Gate(expected=expected, ok=None, detail=f"{score.dataset} is not known to be ImageNet-val")
    # The expected score covers all classes, so many photos of a few classes count as a smaller sample.
    design_effect = 1 + CLASS_CORRELATION * (score.images / score.classes - 1) * max(0, 1 - score.classes / 1000)
    effective = score.images / design_effect
    _, highest = wilson.interval(score.top1 / 100 * effective, effective, 2 * GATE_CONFIDENCE - 1)
    verdict = "is not significantly" if highest >= expected else "is significantly"
    target = f"the expected {expected:g}%" if given else f"the {expected:g}% that timm publishes"
    return Gate(
        expected=expected,
        ok=highest >= expected,
        detail=f"top-1 {score.top1:.1f}% on {score.images:,} photos {verdict} below {target}",
    )


def enforce(verdict: Gate | None) -> None:
    """Raise `CheckError` if the gate failed. One that is absent or could not be decided passes."""
    if verdict and verdict.ok is False:
        raise CheckError(
            f"The accuracy gate failed: {verdict.detail}.",
            "Check the model's weights, preprocessing and labels. If its true score is another, give --expect-top1.",
        )

"""Check that Transformers' `pipeline()`, with its defaults, gives the source's answers.

The source is given the pixels of the published processor, which `pixels` checks separately.
"""

from typing import Any

import torch
from PIL import Image

from pipeline import tasks
from pipeline.checks import tracing
from pipeline.checks.memory import LittleMemory
from pipeline.checks.subject import Finding, Subject, Verdict, distance
from pipeline.models import preprocessing, pretrained, probes
from pipeline.models.folders.base import processed_by

TOLERANCE = 1e-3  # relative, so that unlikely classes count as much as likely ones
TIES_ONLY = 2e-2  # a relative error up to this can change only answers that are nearly tied


def check(subject: Subject) -> Finding:
    """Compare what `pipeline()` answers for one image with what the source does."""
    published = subject.published
    steps = preprocessing.read(published.preprocessing_settings())
    # The image has the resized size already, since the default back end resizes a few levels away from PIL.
    image = probes.image(*steps.resize[::-1]) if steps else probes.image(500, 375)
    if published.channels != 3:
        return _without_pipeline(subject, image)
    tag = "image-classification" if published.outputs else "image-feature-extraction"
    pipeline = pretrained.pipeline(tag, published.path, subject.device)
    transform = published.published_transform() if steps else processed_by(pipeline.image_processor, 3)
    pixels = transform(image)[None].to(subject.device)
    subject.source_outputs.keep(pixels, expected := tracing.forward(subject.reference, pixels))
    if published.outputs:
        error, failure = _compare_probabilities(pipeline, image, tasks.of(subject.labels).probabilities(expected))
        passed = "every output gets the source's probability"
    else:
        with LittleMemory():
            actual = pipeline(image, pool=True, return_tensors=True).flatten().float()
        if published.projection:  # `pipeline()` loads `AutoModel`, which stops before CLIP's projection.
            actual = published.stored_tensors()["visual_projection.weight"].float() @ actual
        error = distance(actual, expected) / expected.abs().max().item()
        failure, passed = f"its embedding is off by {error:.1e} of the largest value", "it gives the source's embedding"
        passed = "it gives the source's features before the projection" if published.projection else passed
    if not error <= TOLERANCE:
        return Finding(Verdict.WRONG if error <= TIES_ONLY else Verdict.CHANGES_ANSWERS, failure, error)
    return Finding(Verdict.SAME, f"from its own pixels {passed}, within a relative error of {error:.1e}", error)


def _without_pipeline(subject: Subject, image: Image.Image) -> Finding:
    """Check the Auto classes instead, for a model whose input is not RGB.

    Its users have to call those directly, since `pipeline()` converts every photo to RGB.
    """
    pixels = subject.published.published_transform()(image)[None].to(subject.device)
    loaded, _ = subject.published.load_in_transformers()
    actual, expected = (tracing.forward(model, pixels) for model in (loaded, subject.reference))
    error = distance(actual, expected) / expected.abs().max().item()
    detail = f"pipeline() takes only RGB; the Auto classes' outputs are within a relative error of {error:.1e}"
    return Finding(Verdict.SAME if error <= TOLERANCE else Verdict.CHANGES_ANSWERS, detail, error)


def _compare_probabilities(pipeline: Any, image: Image.Image, scores: torch.Tensor) -> tuple[float, str]:
    """Return the largest relative error of the pipeline's probabilities against `scores`, and say where it is."""
    names = pipeline.model.config.id2label
    if len(names) != len(scores):
        return float("inf"), f"it answers with {len(names):,} outputs, and the source with {len(scores):,}"
    # Compare sorted pairs rather than dicts, since someone else's repo may give two classes one name.
    expected = sorted((names[index], score) for index, score in enumerate(scores.tolist()))
    with LittleMemory():
        actual = sorted((answer["label"], answer["score"]) for answer in pipeline(image, top_k=len(names)))
    expected_scores, actual_scores = (torch.tensor([score for _, score in pairs]) for pairs in (expected, actual))
    errors = (actual_scores - expected_scores).abs() / expected_scores.clamp(min=1e-12)
    worst = int(errors.argmax())
    answer = f"{actual[worst][0]!r} {actual_scores[worst]:.3g}"
    return errors.max().item(), f"it gives {answer}, where the source gives {expected_scores[worst]:.3g}"

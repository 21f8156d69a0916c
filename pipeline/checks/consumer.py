"""`pipeline()`, with its defaults, gives the source's answers for the pixels of the verified processor."""

from typing import Any

import torch
from PIL import Image

from pipeline.checks import tracing
from pipeline.checks.subject import Finding, Subject, Verdict, distance
from pipeline.models import loading, pretrained, probes, steps
from pipeline.tasks.base import Labels

TOLERANCE = 1e-3  # relative, so that unlikely classes count as much as likely ones
TIES_ONLY = 2e-2


def check(subject: Subject) -> Finding:
    folder, outputs = subject.published.folder, loading.outputs(subject.published)
    found = steps.read(loading.preprocessing_settings(subject.published))
    # Already at the resized size, since the default back end resizes a few levels away from PIL.
    image = probes.image(*found.geometry.resized_square[::-1]) if found else probes.image(500, 375)
    if (channels := loading.channels(subject.published)) != 3:
        return _without_pipeline(subject, image, channels)
    task = "image-classification" if outputs else "image-feature-extraction"
    pipeline = pretrained.pipeline(task, folder, subject.device)
    pixels = loading.processed_by(pretrained.processor(folder) if found else pipeline.image_processor, 3)(image)
    wanted = tracing.run(subject.reference, pixels[None].to(subject.device))

    if outputs:
        error, worst = _classifying(pipeline, image, wanted, subject.labels)
        passed = "every output gets the source's probability"
    else:
        got = pipeline(image, pool=True, return_tensors=True).flatten().float()
        error = distance(got, wanted) / wanted.abs().max().item()
        worst, passed = f"its embedding is off by {error:.1e} of the largest value", "it gives the source's embedding"
    if not error <= TOLERANCE:
        return Finding(Verdict.WRONG if error <= TIES_ONLY else Verdict.CHANGES_ANSWERS, worst, error)
    return Finding(Verdict.SAME, f"from its own pixels {passed}, within a relative error of {error:.1e}", error)


def _without_pipeline(subject: Subject, image: Image.Image, channels: int) -> Finding:
    """`pipeline()` makes every photo RGB, so this model's consumers call the Auto classes."""
    folder = subject.published.folder
    pixels = loading.processed_by(pretrained.processor(folder), channels)(image)[None].to(subject.device)
    loaded, _ = pretrained.model_and_report(folder, head=loading.outputs(subject.published) > 0)
    got, wanted = (tracing.run(model, pixels) for model in (loaded, subject.reference))
    error = distance(got, wanted) / wanted.abs().max().item()
    detail = f"pipeline() takes only RGB; the Auto classes' outputs are within a relative error of {error:.1e}"
    return Finding(Verdict.SAME if error <= TOLERANCE else Verdict.CHANGES_ANSWERS, detail, error)


def _classifying(pipeline: Any, image: Image.Image, logits: torch.Tensor, labels: Labels) -> tuple[float, str]:
    names = pipeline.model.config.id2label
    if len(names) != len(logits):
        return float("inf"), f"it answers with {len(names):,} outputs, and the source with {len(logits):,}"
    scores = logits.sigmoid() if labels.independent or labels.outputs == 1 else logits.softmax(0)
    # Sorted pairs, since someone else's repo may give two classes one name.
    wanted = sorted((names[index], score) for index, score in enumerate(scores.tolist()))
    got = sorted((answer["label"], answer["score"]) for answer in pipeline(image, top_k=len(names)))
    theirs, ours = (torch.tensor([score for _, score in pairs]) for pairs in (wanted, got))
    errors = (ours - theirs).abs() / theirs.clamp(min=1e-12)
    worst = int(errors.argmax())
    return (
        errors.max().item(),
        f"it gives {got[worst][0]!r} {ours[worst]:.3g}, where the source gives {theirs[worst]:.3g}",
    )

"""`pipeline("image-classification")`, with its defaults, gives timm's probability for every label."""

import torch

from pipeline.checks.subject import Finding, Subject
from pipeline.models import labels, pretrained, probes

TOLERANCE = 1e-3  # relative, so that unlikely classes count as much as likely ones


def check(subject: Subject) -> Finding:
    transform = subject.source_transform()
    edge, crop = transform.transforms[0].size, transform.transforms[1].size[0]
    if (edge - crop) % 4 == 3:
        origin = (edge - crop) // 2  # Transformers' rounding, which the processor check accounts for
        transform.transforms[1] = lambda image: image.crop((origin, origin, origin + crop, origin + crop))
    # Already at the resized size, since the default back end resizes a few levels away from PIL.
    image = probes.image(edge, edge)
    wanted = subject.source(transform(image)[None])[0].softmax(0)

    names = labels.display_names(subject.label_set)
    answers = pretrained.classifier(subject.folder, subject.device)(image, top_k=len(names))
    scores = {answer["label"]: answer["score"] for answer in answers}
    if scores.keys() != set(names):
        return Finding(False, f"it answers with {len(scores.keys() & set(names))} of the {len(names)} expected labels")
    got = torch.tensor([scores[name] for name in names])
    errors = (got - wanted).abs() / wanted.clamp(min=1e-12)
    worst, error = int(errors.argmax()), errors.max().item()
    if not error <= TOLERANCE:
        return Finding(
            False, f"it gives {names[worst]!r} {got[worst]:.3g}, where timm gives {wanted[worst]:.3g}", error
        )
    return Finding(True, f"every label gets timm's probability, within a relative error of {error:.1e}", error)

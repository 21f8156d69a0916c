"""The label maps name the right classes in the right order, and invert each other."""

from pipeline.checks.subject import Finding, Subject, some
from pipeline.models import labels
from pipeline.records import CONFIG


def check(subject: Subject) -> Finding:
    # The file, not a loaded config: Transformers fills gaps with LABEL_0, LABEL_1 and so on.
    config = subject.read_json(CONFIG)
    id2label, label2id = config.get("id2label") or {}, config.get("label2id") or {}
    classes = labels.classes(subject.label_set)
    outputs = subject.source.get_classifier().out_features

    if not len(id2label) == len(classes) == outputs:
        return Finding(
            False, f"{len(id2label)} labels for a head of {outputs} outputs; {subject.label_set} has {len(classes)}"
        )
    for index, (synset, description) in enumerate(classes.items()):
        if (name := id2label.get(str(index))) not in (description, f"{description} ({synset})"):
            return Finding(False, f"label {index} is {name!r}, and {description!r} in {subject.label_set}")
    if lost := [index for index, name in id2label.items() if label2id.get(name) != int(index)]:
        return Finding(False, f"label2id does not lead back to class {some(lost)}")
    if extra := label2id.keys() - id2label.values():
        return Finding(False, f"label2id has names that are no class: {some(extra)}")
    return Finding(True, f"{outputs:,} distinct labels in the order of {subject.label_set}; label2id inverts id2label")

"""Check that the label maps name the source's classes in its order, and invert each other."""

from collections import defaultdict

from pipeline.checks.subject import Finding, Subject, Verdict, abridged
from pipeline.models import config_names, labels
from pipeline.tasks.base import Labels


def check(subject: Subject) -> Finding:
    """Compare the published `id2label` and `label2id` with the source's classes."""
    names, label2id = subject.published.label_maps()
    source = subject.labels
    if not source.are_known:
        if source.outputs and not labels.are_placeholders(names):
            return Finding(Verdict.UNTIDY, "it names classes, which cannot be checked: the source names none")
        reason = f"names none of its {source.outputs:,} outputs" if source.outputs else "has no head"
        return Finding(Verdict.SAME, f"no labels are claimed, since the source {reason}")

    order = source.label_set or ("the outputs, as placeholders" if source.placeholders else "the source")
    if labels.are_placeholders(names) and not source.placeholders:
        return Finding(Verdict.CHANGES_ANSWERS, f"it has placeholders such as LABEL_0 for the classes of {order}")
    if len(names) != source.outputs:
        return Finding(Verdict.CHANGES_ANSWERS, f"{len(names)} labels for the {source.outputs} classes of {order}")
    respelled = []
    for index, (name, spellings) in enumerate(zip(names, spellings_of(source), strict=True)):
        if name not in spellings:
            respelled.append(f"label {index} is {name!r}, and {spellings[0]!r} in {order}")
            if not any(labels.same_class(name, spelling) for spelling in spellings):
                return Finding(Verdict.CHANGES_ANSWERS, respelled[-1])

    if unmapped := [index for index, name in enumerate(names) if label2id.get(name) != index]:
        classes = defaultdict(list)
        for index, name in enumerate(names):
            classes[name].append(index)
        shared = [
            f"; {name!r} names the classes {abridged(indices)}" for name, indices in classes.items() if len(indices) > 1
        ]
        counts = f"label2id has {len(label2id):,} entries for {len(names):,} classes"
        return Finding(
            Verdict.WRONG, f"{counts}, and does not lead back to class {abridged(unmapped)}{''.join(shared[:2])}"
        )
    if (negative := subject.published.config.get(config_names.NEGATIVE)) != source.negative and source.negative:
        return Finding(Verdict.UNTIDY, f"the negative class is {negative!r}, and {source.negative!r} in {order}")
    if extra := label2id.keys() - names:
        return Finding(Verdict.UNTIDY, f"label2id has names that are no class: {abridged(extra)}")
    if respelled:
        return Finding(
            Verdict.UNTIDY, f"the same classes, {len(respelled):,} of them spelled otherwise: {respelled[0]}"
        )
    return Finding(Verdict.SAME, f"{len(names):,} distinct labels in the order of {order}; label2id inverts id2label")


def spellings_of(source: Labels) -> list[tuple[str, ...]]:
    """Return, for each class, the names that count as exactly right, with the usual one first."""
    if source.label_set:
        return [(name, f"{name} ({synset})", synset) for synset, name in labels.classes(source.label_set).items()]
    return list(zip(source.names[-source.outputs :], labels.names_of(source), strict=True))

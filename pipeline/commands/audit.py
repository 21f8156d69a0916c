"""`verify`: anybody's model against its source, with the checks that a release must pass."""

import csv
import shlex
from dataclasses import replace

from pipeline.checks.records import CRASHED, AuditCheck
from pipeline.commands.records import Audit, Changed
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError, reporting_file_errors
from pipeline.core.invocation import program
from pipeline.core.records import Record
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.recipe import Recipe
from pipeline.sources import origin, own
from pipeline.stages import preflight, runner
from pipeline.tasks.base import Labels


class _Checked(Record):
    checks: tuple[AuditCheck, ...]
    labels: Labels  # the source's
    names: list[str]  # the model's


def run(model: str, source: str, recipe: Recipe, *, source_revision: str | None, refresh: bool) -> Audit:
    """A failed check raises, and the error carries the result."""
    known = runner.settings(recipe, refresh)
    cache: Cache = known["cache"]
    with reporting_file_errors(), housekeeping.in_use():
        dataset = preflight.locate_dataset(recipe, cache) if recipe.evaluate.dataset != "auto" else None
        audited, original = own.identify_model(model, cache), own.identify(source, recipe, cache)
        if original.kind == "ncnn":
            raise InputError(f"{source} is an ncnn model, which nothing is converted from.", "`inspect` runs it.")
        given = own.given_labels(original, recipe)
        if audited.is_tag and not audited.repo:
            raise InputError(f"{audited.id} has no repo to audit.", "Give it as --against.")
        # A tag's repo is audited as its consumers get it, with its own config.
        audited = origin.pin(audited.model_copy(update={"is_tag": False}), recipe.fetch.revision)
        original = own.prepare(origin.pin(original, source_revision), recipe, cache)
        ours, theirs = (origin.cached_files(one, cache) for one in (audited, original))
        theirs = theirs.model_copy(update={"resolution": recipe.configure.resolution})
        inputs = (ours, theirs, given, recipe.device)
        found = cache.step("audit", inputs, _Checked, lambda work: _check(*inputs))
        if any(check.detail.startswith(CRASHED) for check in found.checks):  # which may yet be the machine's fault
            cache.forget("audit", inputs)
        answers = None
        if dataset:
            if not found.labels.are_known:
                raise InputError(
                    f"{original.id} names no classes, so it has no answers to count.", "Leave --dataset out."
                )
            answers = _count(ours, theirs, found, preflight.choose_photos(dataset, recipe, cache), known)

    checks = found.checks
    result = Audit(
        ok=all(check.ok for check in checks),
        model=model if audited.local else audited.id,
        revision=audited.revision,
        source=source if original.local and not original.url else original.id,
        source_revision=original.revision,
        checks=checks,
        max_logit_diff=next(check.max_diff for check in checks if check.name == "features"),
        answers=answers,
    )
    if not result.ok:
        failed = ", ".join(f"{check.name} ({check.effect})" for check in checks if not check.ok)
        fix = ["run", download.shown(source), *(["--repo", audited.repo, "--pr"] if audited.repo else [])]
        error = CheckError(
            f"{result.model} differs from {result.source} in: {failed}.",
            f"To {'propose' if audited.repo else 'build'} a release that passes: {program()} {shlex.join(fix)}",
        )
        error.result = result.model_copy(update={"error": error.failure()})
        raise error
    return result


def _check(model: ModelFiles, source: ModelFiles, given: str | list[str] | None, device: str) -> _Checked:
    from pipeline.checks import labels, suite
    from pipeline.checks.subject import Subject
    from pipeline.models import devices, loading

    place = devices.choose(device)
    with loading.explained("One of the two cannot be read", "Give models in Transformers' or timm's format."):
        for one in (model, source):
            loading.require_plain(one)
        head, names = loading.labels_of(source, given), labels.maps(model)[0]
    return _Checked(checks=suite.audit(Subject.of(source, head, model, place)), labels=head, names=names)


def _count(model: ModelFiles, source: ModelFiles, found: _Checked, sample: Sample, known: runner.Known) -> Changed:
    from pipeline.checks.labels import spellings_of
    from pipeline.models import labels

    unnamed = labels.are_placeholders(found.names)
    scored: list[Evaluated] = []
    for one, label_set in ((model, found.labels.label_set if unnamed else None), (source, found.labels.label_set)):
        step: runner.Known = known | {"convert": one.model_copy(update={"label_set": label_set}), "sample": sample}
        runner.run_stages([replace(runner.EVALUATE, gate=None)], step)
        scored.append(step["evaluate"])
    classes = spellings_of(found.labels)

    def means(output: int, wanted: int) -> bool:
        return any(labels.same_class(found.names[output], spelling) for spelling in classes[wanted])

    # Where the order is the source's, the index also tells apart two classes of one name.
    in_order = unnamed or (len(found.names) == len(classes) and all(means(n, n) for n in range(len(classes))))
    pairs = zip(*map(_best_outputs, scored), strict=True)
    return Changed(
        dataset=sample.dataset.name,
        images=sample.size,
        changed=sum(a != b if in_order else not means(a, b) for a, b in pairs),
        model_top1_correct=scored[0].score.top1_correct,
        source_top1_correct=scored[1].score.top1_correct,
    )


def _best_outputs(scored: Evaluated) -> list[int]:
    with scored.predictions.path.open(encoding="utf-8", newline="") as stream:
        return [int(row["top1"]) for row in csv.DictReader(stream)]

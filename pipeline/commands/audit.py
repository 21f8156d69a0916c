"""`verify --against`: compares anybody's model with its source, by the checks that a release must pass."""

import shlex

from pipeline import tasks
from pipeline.checks.records import CRASHED, AuditCheck
from pipeline.commands.records import Audit, ChangedAnswers
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, Failure, InputError, reporting_file_errors
from pipeline.core.invocation import program
from pipeline.core.library_errors import explained
from pipeline.core.records import Record
from pipeline.evaluation import sampling
from pipeline.evaluation.photos import fitting
from pipeline.evaluation.records import Sample
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.recipe import Recipe
from pipeline.recipe.values import GivenLabels
from pipeline.sources import fetching, kinds, resolving
from pipeline.stages import evaluate
from pipeline.tasks.base import Labels


class _Checked(Record):
    checks: tuple[AuditCheck, ...]
    source_labels: Labels
    model_names: list[str]
    possible_origins: list[str]


def run(model: str, source: str, recipe: Recipe, cache: Cache, *, source_revision: str | None) -> Audit:
    """Audit `model` against `source`. If a check fails, the result has an `error`."""
    with reporting_file_errors(), housekeeping.in_use():
        dataset = sampling.locate_dataset(recipe, cache) if recipe.evaluate.dataset != "auto" else None
        audited, original = resolving.identify_model(model, cache), resolving.identify(source, recipe, cache)
        if not (kind := kinds.known()[original.kind]).is_converted:
            raise InputError(f"{source} is an {kind.title}, which nothing is converted from.", "`inspect` runs it.")
        given = resolving.given_labels(original, recipe, cache)
        if audited.is_tag and not audited.repo:
            raise InputError(f"{audited.id} has no repo to audit.", "Give it as --against.")
        # A tag's repo is audited as its consumers get it, with its own config.
        audited = fetching.pin(audited.model_copy(update={"is_tag": False}), recipe.fetch.revision)
        original = resolving.prepare(original, source_revision, recipe, cache)
        published, reference = (fetching.cached_files(one, cache) for one in (audited, original))
        reference = reference.model_copy(update={"resolution": recipe.configure.resolution})
        inputs = (published, reference, given, recipe.configure.task, recipe.device)
        found = cache.step("audit", inputs, _Checked, lambda work: _check(*inputs))
        if any(check.detail.startswith(CRASHED) for check in found.checks):  # That may yet be the machine's fault.
            cache.forget("audit", inputs)

        answers = None
        if dataset:
            dataset = fitting.for_model(dataset, found.source_labels, cache)
            sample = sampling.choose_photos(dataset, recipe, cache, found.source_labels)
            answers = _count_changed_answers(published, reference, found, sample, recipe, cache)

    result = Audit(
        ok=all(check.ok for check in found.checks),
        model=model if audited.local else audited.id,
        revision=audited.revision,
        source=source if original.local and not original.url else original.id,
        source_revision=original.revision,
        checks=found.checks,
        max_logit_diff=next(check.max_diff for check in found.checks if check.name == "features"),
        answers=answers,
        another_model=_is_another_model(found.checks),
        possible_origins=tuple(found.possible_origins),
    )
    if result.ok:
        return result
    return result.model_copy(
        update={"error": _failure(result, model, download.redact_url(source), audited.repo, recipe)}
    )


def _is_another_model(checks: tuple[AuditCheck, ...]) -> bool:
    """Return whether most weights differ by more than rounding, and the model also computes something else."""
    shared = next((check.shared for check in checks if check.name == "weights"), None)
    computes_otherwise = any(check.name == "features" and check.effect == "changes answers" for check in checks)
    return shared is not None and shared < 0.5 and computes_otherwise


def _failure(result: Audit, model: str, source: str, repo: str | None, recipe: Recipe) -> Failure:
    """Return the error of a failed audit. It advises a pull request only where that would not replace another model."""

    def command(*words: str) -> str:
        return f"{program()} {shlex.join(words)}"

    failed = ", ".join(f"{check.name} ({check.effect})" for check in result.checks if not check.ok)
    cause = f"{result.model} differs from {result.source} in: {failed}."
    dataset = "DATASET" if recipe.evaluate.dataset == "auto" else recipe.evaluate.dataset
    compare = f"to learn which of the two is better: {command('compare', source, model, '--dataset', dataset)}"
    effects = {check.name: check.effect for check in result.checks}
    is_compared = any(check.shared is not None for check in result.checks)
    if result.another_model:
        cause += " Its weights differ throughout, so this is another model, and no faulty copy."
        remedy = f"Compare them {compare}"
        if tags := result.possible_origins:
            check = command("verify", model, "--against", tags[0])
            remedy = f"It could be from {', '.join(tags)}. To check one: {check}\n{remedy}"
    elif not is_compared and effects["features"] == "changes answers":
        remedy = f"Their tensors could not be compared, so this may be another model. Compare them {compare}"
    else:
        fix = command("run", source, *(["--repo", repo, "--pr"] if repo else []))
        remedy = f"To {'propose' if repo else 'build'} a release that passes: {fix}"
        if effects.get("weights") == "changes answers":  # as when only the head was trained further
            remedy += f"\nIf its weights are meant to differ, compare them instead {compare}"
    return CheckError(cause, remedy).failure()


def _check(model: ModelFiles, source: ModelFiles, given: GivenLabels, task: str | None, device: str) -> _Checked:
    from pipeline.checks import origins, suite
    from pipeline.checks.subject import Subject
    from pipeline.models import devices, folders

    chosen = devices.choose(device)
    with explained("One of the two cannot be read"):
        published, reference = folders.of(model), folders.of(source)
        published.require_safe()
        reference.require_safe()
        head, (names, _) = reference.labels(given), published.label_maps()
    head = tasks.with_stated(head, task)
    checks, tags = suite.audit(subject := Subject.of(source, head, model, chosen)), []
    if _is_another_model(checks):
        tags = origins.candidates(subject)
    return _Checked(checks=checks, source_labels=head, model_names=names, possible_origins=tags)


def _count_changed_answers(
    model: ModelFiles, source: ModelFiles, found: _Checked, sample: Sample, recipe: Recipe, cache: Cache
) -> ChangedAnswers:
    """Score both models, each through its own preprocessing, and count the photos on which they answer otherwise."""
    from pipeline.checks.labels import spellings_of
    from pipeline.evaluation import outcome_file
    from pipeline.models import labels

    head, names = found.source_labels, found.model_names
    classes = spellings_of(head)

    def means(output: int, wanted: int) -> bool:
        return any(labels.same_class(names[output], spelling) for spelling in classes[wanted])

    # Where the order is the source's, the index also tells apart two classes of one name.
    in_order = not head.are_known or labels.are_placeholders(names)
    in_order = in_order or (len(names) == len(classes) and all(means(n, n) for n in range(len(classes))))
    scored = [
        evaluate.score(one.model_copy(update={"head": its_head}), sample, recipe, cache)
        for one, its_head in ((model, head if in_order else None), (source, head))
    ]
    task = tasks.known()[scored[1].score.task](head)
    if not in_order and task.needs_all_outputs:
        raise InputError(
            "The two models have other labels, so their answers cannot be compared.", "Leave --dataset out."
        )
    ours, theirs = map(task.decisions, outcome_file.on_shared_photos(*map(outcome_file.read, scored)))
    pairs = zip(ours.tolist(), theirs.tolist(), strict=True)
    return ChangedAnswers(
        dataset=sample.dataset.name,
        images=len(ours),
        changed=sum(a != b if in_order else not means(a, b) for a, b in pairs),
        model_metrics=scored[0].score.metrics,
        source_metrics=scored[1].score.metrics,
        model_top1_correct=scored[0].score.top1_correct,
        source_top1_correct=scored[1].score.top1_correct,
    )

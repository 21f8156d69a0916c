"""Plans a release. It checks whatever can fail before the long work, the quickest first."""

from pathlib import Path

from pipeline import targets
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, MachineError, ServiceError
from pipeline.core.filenames import CARD, MANIFEST, PREDICTIONS
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.evaluation import calibration, sampling
from pipeline.evaluation.photos import fitting
from pipeline.evaluation.photos.records import Dataset
from pipeline.evaluation.photos.selection import UnsuitableError
from pipeline.hub import client, destination, download, licences
from pipeline.hub.records import Audience, License
from pipeline.models.records import FormatChoice
from pipeline.recipe import Recipe
from pipeline.release import card_options, folder, pictures
from pipeline.release.identity import Identity
from pipeline.release.publishing import access, assumptions, interface, publisher, rules, succession
from pipeline.release.records import Destination
from pipeline.sources import kinds, resolving
from pipeline.sources.records import Origin
from pipeline.sources.source import ModelSource, Source
from pipeline.stages.state import Plan
from pipeline.stages.table import STAGES
from pipeline.tasks.base import Labels


def plan(name: str, recipe: Recipe, cache: Cache, account: access.Account, *, until: str | None, device: str) -> Plan:
    """Return the plan for the source that the user calls `name`. `device` is what this machine must have."""
    skipped, pushing = skipped_by_options(recipe, until), pushes(recipe, until)
    exports = [] if "export" in skipped else targets.released(recipe.export.formats)
    for target in reversed(exports):  # The one that brings others is the one that was asked for.
        target.require()
    with recipe.blaming("card.license"):
        licences.require_valid(rules.effective_licence(License(id=None), recipe.card))
    card_options.require_valid(recipe)
    if pushing:
        access.require_token(recipe.publish)
    has_dataset = recipe.evaluate.dataset != "auto"
    dataset = _enough_photos(recipe, cache, pushing) if has_dataset and "evaluate" not in skipped else None

    source, path = _read_source(name, recipe, cache, device, writes_folder="card" not in skipped)
    if pushing:
        rules.require_labels(source.notes)
    skipped = source.skipped_stages(has_dataset=has_dataset) | skipped
    if isinstance(source, ModelSource):
        for target in exports:
            target.require_suitable(source)
        dataset = dataset and fitting.for_model(dataset, source.labels, cache)
        from_folders = bool(recipe.configure.labels and Path(recipe.configure.labels).expanduser().is_dir())
        source = source.with_task(None if "evaluate" in skipped else dataset, from_class_folders=from_folders)
    if pushing and "evaluate" in skipped:  # No score will back them.
        assumptions.require_evidence(source.assumptions)
    head = source.labels if isinstance(source, ModelSource) and "evaluate" not in skipped else None
    if head and head.are_known:
        dataset = dataset or _enough_photos(recipe, cache, pushing)
    elif exports and has_dataset:  # An export is compared on photos even if they are not scored.
        dataset = dataset or sampling.locate_dataset(recipe, cache)

    target_repo = access.locate(recipe.publish, source.name, account) if pushing or recipe.publish.repo else None
    snippets_load = target_repo.repo if target_repo else None
    if not (target_repo or "publish" in skipped or (target_repo := _default_destination(recipe, source.name, account))):
        skipped["publish"] = publisher.DRY_RUN
    ours, outputs = Identity.of_source(source), interface.of_source(source, cache)
    audience: Audience = "private"
    if target_repo and pushing:
        files = [CARD, MANIFEST, *source.model_file_names(), *source.further_files()]
        files += [file for target in exports for file in target.files]
        files += [] if "evaluate" in skipped else [PREDICTIONS]
        files += pictures.names(source, scored="evaluate" not in skipped)
        audience = _require_pushable(target_repo, account, ours, files, outputs)
    notes = []
    if "card" not in skipped and (other := folder.other_release_in(path, ours)):
        notes.append(f"This replaces the local release of another source, {other}.")
        log.warning("%s To keep that one, stop now and give another --out.", notes[0])

    sample = calibration_photos = None  # The photos are chosen last, as that may download them.
    if head:
        try:
            sample = sampling.choose_photos(dataset or sampling.locate_dataset(recipe, cache), recipe, cache, head)
        except HubshipError as error:
            skipped["evaluate"], head = _why_unscored(error, head, has_dataset=has_dataset), None
    if not sample and dataset and exports:
        sample = sampling.choose_photos(dataset, recipe, cache)
    if not sample and (lossy := [target.name for target in exports if target.is_lossy]):
        raise InputError(
            f"--export {lossy[-1]} is published only after it was measured on real photos, and there are none.",
            "Give --dataset. With --skip evaluate too, its classes need not be the model's.",
        )
    if sample and any(target.needs_calibration for target in exports):
        recipe, sample, calibration_photos = calibration.set_aside(sample, recipe, head, cache)
    if sample and head:
        if pushing:
            recipe.evaluate.require_claim(sample.size, sample.dataset.name)
        sampling.screen(sample, head, cache)
    return Plan(
        recipe, source, sample, path, snippets_load, target_repo, audience, skipped, tuple(notes), calibration_photos
    )


def skipped_by_options(recipe: Recipe, until: str | None) -> dict[str, str]:
    """Return the stages that the options rule out, with the reasons."""
    names = [stage.name for stage in STAGES]
    if until is not None and until not in names:
        raise InputError(f"There is no stage named {until}.", f"Give --until one of: {', '.join(names)}.")
    skipped = {"evaluate": "no accuracy is claimed"} if recipe.evaluate.skip else {}
    if not (recipe.publish.dry_run or recipe.publish.repo or client.has_write_credentials()):
        skipped["publish"] = "there is no token and no --repo"
    later = names[names.index(until) + 1 :] if until else []
    # An export that nobody asked for is not reported as skipped.
    return skipped | {
        name: f"the run stops after {until}" for name in later if name != "export" or recipe.export.formats
    }


def pushes(recipe: Recipe, until: str | None) -> bool:
    """Return whether a release with these options writes to the Hub."""
    return not recipe.publish.dry_run and "publish" not in skipped_by_options(recipe, until)


def _read_source(name: str, recipe: Recipe, cache: Cache, device: str, *, writes_folder: bool) -> tuple[Source, Path]:
    """Return the source and the folder of its release. Whatever needs no request is checked before any is made."""
    settings = recipe.configure
    with recipe.blaming("source" if name == recipe.source else ""):
        found = resolving.identify(name, recipe, cache)
        if found.is_tag and settings.format == "transformers" and not (settings.labels or settings.task):
            cache.step("format", [found, settings], FormatChoice, lambda work: _format_of(found, recipe))
    with recipe.blaming("configure.labels"):
        labels = resolving.given_labels(found, recipe, cache)
    if device.startswith("cuda"):
        cache.step("device", device, Record, lambda work: _require_device(device))
    path = Path(recipe.out).expanduser().absolute() / found.name
    if writes_folder:
        holder = found.local.folder if found.local else Path(found.address or "/").parent
        if (found.local or not kinds.known()[found.kind].is_converted) and holder.resolve() == path.resolve():
            raise InputError(f"The release would replace its own source in {path}.", "Choose another --out.")
        folder.require_writable(path)

    source = resolving.describe(resolving.prepare(found, recipe.fetch.revision, recipe, cache), recipe, labels, cache)
    commit = f" at commit {source.revision}" if source.revision else ""
    log.info("source: %s is %s%s", download.redact_url(name), source.id, commit)
    log.info("format: %s, since %s", source.format, source.reason)
    return source, path


def _enough_photos(recipe: Recipe, cache: Cache, pushing: bool) -> Dataset:
    """Return the dataset, unless it is already known to be too small for the accuracy that a push would claim."""
    dataset = sampling.locate_dataset(recipe, cache)
    if pushing and (sizes := [size for size in (dataset.images, recipe.evaluate.limit) if isinstance(size, int)]):
        recipe.evaluate.require_claim(min(sizes), dataset.name)
    return dataset


def _why_unscored(error: HubshipError, head: Labels, *, has_dataset: bool) -> str:
    """Return why a backbone is released without a score, or raise the error if the user counts on one."""
    if head.are_known or isinstance(error, MachineError) or (has_dataset and not isinstance(error, UnsuitableError)):
        raise error
    log.info("dataset: %s", error.cause)
    reason = (
        "it lacks several photos of each class" if has_dataset else "none with several photos of each class is at hand"
    )
    return f"no accuracy is claimed: recall needs a dataset, and {reason}"


def _default_destination(recipe: Recipe, name: str, account: access.Account) -> Destination | None:
    """Return where a dry run without `--repo` would push to, if there is a token that the Hub knows."""
    try:
        return access.locate(recipe.publish, name, account) if client.has_write_credentials() else None
    except (InputError, ServiceError) as error:
        log.warning("What a push would change is unknown. %s", error.cause)
        return None


def _require_pushable(
    target: Destination, account: access.Account, ours: Identity, files: list[str], outputs: interface.Interface
) -> Audience:
    """Raise if the push of these files would be refused, and return who will see them."""
    head = destination.head(target.repo)
    rules.require_right_repo(target, head, ours, files)
    access.require_write(target, head, account)
    if not head:
        access.require_create(target, account)
        return rules.audience(target, head)
    rules.require_consent(target, rules.foreign_weights(head))
    if target.tag and destination.has_tag(target.repo, target.tag):
        tagged = destination.head(target.repo, target.tag)
        if not (tagged and (there := Identity.in_manifest(tagged.manifest)) and ours.is_same_model(there)):
            raise rules.tag_taken(target.repo, target.tag, tagged)
    succession.require_same_interface(target, head, outputs)
    return rules.audience(target, head)


def _format_of(tag: Origin, recipe: Recipe) -> FormatChoice:
    from pipeline.models import description

    return description.format_of_tag(tag.id, recipe.configure)


def _require_device(device: str) -> Record:
    from pipeline.models import devices

    devices.choose(device)
    return Record()

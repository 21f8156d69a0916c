"""Plans a release. It checks whatever can fail before the long work, the quickest first."""

from pathlib import Path

from pipeline import targets
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError, ServiceError
from pipeline.core.filenames import CARD, MANIFEST, PREDICTIONS
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.evaluation import sampling
from pipeline.evaluation.photos import fitting
from pipeline.evaluation.photos.records import Dataset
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
from pipeline.stages import photos
from pipeline.stages.state import Plan
from pipeline.stages.table import STAGES
from pipeline.targets.base import Target


def plan(name: str, recipe: Recipe, cache: Cache, account: access.Account, *, until: str | None, device: str) -> Plan:
    """Return the plan for the source that the user calls `name`. `device` is what this machine must have."""
    skipped, pushing = skipped_by_options(recipe, until), pushes(recipe, until)
    exports, dataset = _check_options(recipe, cache, skipped, pushing)
    has_dataset = recipe.evaluate.dataset != "auto"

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
        dataset = dataset or photos.locate(recipe, cache, pushing=pushing)
    elif exports and has_dataset:  # An export is compared on photos even if they are not scored.
        dataset = dataset or sampling.locate_dataset(recipe, cache)

    target_repo = access.locate(recipe.publish, source.name, account) if pushing or recipe.publish.repo else None
    snippets_load = target_repo.repo if target_repo else None
    if not (target_repo or "publish" in skipped or (target_repo := _default_destination(recipe, source.name, account))):
        skipped["publish"] = publisher.DRY_RUN
    ours = Identity.of_source(source)
    # Only a push needs this. A dry run caches it too, or the push of its cached stages would import torch for it.
    outputs = interface.of_source(source, cache)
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

    # The photos are chosen last, as that may download them.
    recipe, sample, calibration, why_unscored = photos.choose(dataset, head, exports, recipe, cache, pushing=pushing)
    if why_unscored:
        skipped["evaluate"] = why_unscored
    return Plan(recipe, source, sample, path, snippets_load, target_repo, audience, skipped, tuple(notes), calibration)


def check_cheaply(name: str, recipe: Recipe, cache: Cache, *, until: str | None) -> Origin:
    """Make those checks of `plan` that come before the source is read, and return where the source is."""
    skipped = skipped_by_options(recipe, until)
    _check_options(recipe, cache, skipped, pushes(recipe, until))
    found = resolving.identify(name, recipe, cache)
    resolving.given_labels(found, recipe, cache)
    _folder_of(found, recipe, writes_folder="card" not in skipped)
    return found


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


def _check_options(
    recipe: Recipe, cache: Cache, skipped: dict[str, str], pushing: bool
) -> tuple[list[Target], Dataset | None]:
    """Check what does not depend on the source. Return the exports, and the dataset if the user chose one to score."""
    exports = [] if "export" in skipped else targets.released(recipe.export.formats)
    for target in reversed(exports):  # The one that brings others is the one that was asked for.
        target.require()
    with recipe.blaming("card.license"):
        licences.require_valid(rules.effective_licence(License(id=None), recipe.card))
    card_options.require_valid(recipe)
    if pushing:
        access.require_token(recipe.publish)
    scores_a_chosen_dataset = recipe.evaluate.dataset != "auto" and "evaluate" not in skipped
    return exports, photos.locate(recipe, cache, pushing=pushing) if scores_a_chosen_dataset else None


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
    path = _folder_of(found, recipe, writes_folder=writes_folder)

    source = resolving.describe(resolving.prepare(found, recipe.fetch.revision, recipe, cache), recipe, labels, cache)
    commit = f" at commit {source.revision}" if source.revision else ""
    log.info("source: %s is %s%s", download.redact_url(name), source.id, commit)
    log.info("format: %s, since %s", source.format, source.reason)
    return source, path


def _folder_of(found: Origin, recipe: Recipe, *, writes_folder: bool) -> Path:
    """Return the folder of a source's release. If the run writes it, raise unless it may."""
    path = Path(recipe.out).expanduser().absolute() / found.name
    if writes_folder:
        holder = found.local.folder if found.local else Path(found.address or "/").parent
        if (found.local or not kinds.known()[found.kind].is_converted) and holder.resolve() == path.resolve():
            raise InputError(f"The release would replace its own source in {path}.", "Choose another --out.")
        folder.require_writable(path)
    return path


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

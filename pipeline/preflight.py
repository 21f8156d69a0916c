"""Everything that can fail before the long work, the quickest first."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import CheckError, InputError
from pipeline.hub import client, destination
from pipeline.photos import catalog, selection
from pipeline.progress import log
from pipeline.publishing import access, publisher, rules
from pipeline.recipe import Recipe
from pipeline.records import Audience, Choice, Dataset, Destination, Labels, Origin, Output, Record, Sample, Source
from pipeline.release import folder
from pipeline.sources import origin
from pipeline.workdir import Cache


@dataclass(frozen=True)
class Plan:
    source: Source
    sample: Sample | None
    output: Output
    destination: Destination | None
    audience: Audience  # who will see the release
    skipped: dict[str, str]  # stage to reason


def plan(
    name: str, recipe: Recipe, cache: Cache, skipped: dict[str, str], account: access.Account, device: str
) -> Plan:
    """`skipped` holds the stages that the caller has already ruled out. `device` is what this machine must have."""
    skipped = _skipped_by(recipe) | skipped
    pushing = "publish" not in skipped and not recipe.publish.dry_run
    if pushing:
        access.require_token(recipe.publish)

    named = "evaluate" not in skipped and recipe.evaluate.dataset != "auto"
    dataset = locate_dataset(recipe, cache) if named else None

    with recipe.blaming("source" if name == recipe.source else ""):
        found = origin.identify(name, cache)
        if found.is_tag and recipe.configure.format == "transformers":  # refused without asking the Hub
            cache.step("format", [found, recipe.configure], Choice, lambda work: _format(found, recipe))
    if device.startswith("cuda"):
        cache.step("device", device, Record, lambda work: _require_device(device))
    path = Path(recipe.out).expanduser().absolute() / found.name
    if "card" not in skipped:
        if found.local and found.local.folder.resolve() == path.resolve():
            raise InputError(f"The release would replace its own source in {path}.", "Choose another --out.")
        folder.require_writable(path)
    pinned = origin.pin(found, recipe.fetch.revision)
    source = cache.step("describe", [pinned, recipe.configure], Source, lambda work: _describe(pinned, recipe))
    log.info("source: %s is %s%s", name, source.id, f" at commit {source.revision}" if source.revision else "")
    log.info("format: %s, since %s", source.format, source.reason)

    if not source.labels.are_known:
        why = (
            f"its {source.labels.outputs:,} outputs are no known classes" if source.labels.outputs else "it has no head"
        )
        skipped, dataset = {"evaluate": f"no accuracy is claimed, since {why}"} | skipped, None
    elif not (dataset or "evaluate" in skipped):
        dataset = locate_dataset(recipe, cache)
    if dataset and pushing and (at_most := _at_most(dataset, recipe)):
        recipe.evaluate.require_claim(at_most, dataset.name)

    target = access.locate(recipe.publish, source.name, account) if pushing or recipe.publish.repo else None
    if target and pushing and target.repo.lower() == str(source.repo).lower() and not (target.pr or target.replace):
        raise CheckError(
            f"The release would replace its own source in {target.repo}.",
            "Choose another --repo, propose it with --pr, or insist with --replace.",
        )
    audience = _require_welcome(target, account) if target and pushing else "private"

    sample = choose_photos(dataset, recipe, cache) if dataset else None  # last, since it may download shards
    if sample:
        if pushing:
            recipe.evaluate.require_claim(sample.size, sample.dataset.name)
        cache.step("screen", [sample, source.labels], Record, lambda work: _screen(sample, source.labels))
    return Plan(source, sample, Output(folder=path, repo=target.repo if target else None), target, audience, skipped)


def _require_welcome(target: Destination, account: access.Account) -> Audience:
    head = destination.head(target.repo)
    access.require_write(target, head, account)
    if head:
        rules.require_consent(target, rules.foreign_weights(head, head.manifest()))
    return rules.audience(target, head)


def _skipped_by(recipe: Recipe) -> dict[str, str]:
    skipped = {"evaluate": "no accuracy is claimed"} if recipe.evaluate.skip else {}
    if recipe.publish.dry_run:
        if not recipe.publish.repo:  # else the stage says what would change
            skipped["publish"] = publisher.DRY_RUN
    elif not recipe.publish.repo and not client.may_write():
        skipped["publish"] = "there is no token and no --repo"
    return skipped


def _at_most(dataset: Dataset, recipe: Recipe) -> int | None:
    return min((size for size in (dataset.images, recipe.evaluate.limit) if isinstance(size, int)), default=None)


def locate_dataset(recipe: Recipe, cache: Cache) -> Dataset:
    with recipe.blaming("evaluate.dataset"):
        return catalog.locate(recipe.evaluate, cache)


def choose_photos(dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    limit, seed = recipe.evaluate.limit, recipe.evaluate.seed
    sample = cache.step(
        "photos", [dataset, limit, seed], Sample, lambda work: selection.select(work, dataset, limit, seed)
    )
    log.info("dataset: %d photos of %s", sample.size, dataset.name)
    return sample


# These need torch, so they are cached like a stage, and import it only when they run.


def _format(tag: Origin, recipe: Recipe) -> Choice:
    from pipeline.sources import description

    return description.of_tag(tag.id, recipe.configure)


def _describe(pinned: Origin, recipe: Recipe) -> Source:
    log.info("describe ...")
    from pipeline.sources import description

    return description.describe(pinned, origin.settings(pinned), recipe.configure)


def _require_device(device: str) -> Record:
    from pipeline.models import devices

    devices.choose(device)
    return Record()


def _screen(sample: Sample, head: Labels) -> Record:
    """What can be known of the photos without decoding them."""
    from pipeline.evaluation import classes, decoding
    from pipeline.models import labels

    classes.match(sample, labels.names_of(head), head.label_set)
    if sample.dataset.kind == "folder" and sample.dataset.path:
        for photo in selection.photos_of(sample):
            decoding.check_header(photo.id, sample.dataset.path / photo.file)
    return Record()

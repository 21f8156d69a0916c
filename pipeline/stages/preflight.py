"""Everything that can fail before the long work, the quickest first."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.core import extras
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError, ServiceError
from pipeline.core.filenames import (
    CARD,
    CONFIG,
    CURVES,
    LABELS,
    MANIFEST,
    NCNN_BIN,
    NCNN_PARAM,
    PLOT,
    PREDICTIONS,
    PROCESSOR,
    WEIGHTS,
)
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.evaluation.photos import catalog, selection
from pipeline.evaluation.records import Dataset, Sample
from pipeline.hub import client, destination, download, licences
from pipeline.hub.records import Audience, License
from pipeline.models.records import FormatChoice
from pipeline.recipe import Recipe
from pipeline.recipe.values import ExportFormat
from pipeline.release import folder
from pipeline.release.identity import Identity
from pipeline.release.publishing import access, publisher, rules
from pipeline.release.records import Destination, Output
from pipeline.sources import origin, own
from pipeline.sources.records import ModelSource, NcnnSource, Origin
from pipeline.tasks.base import Labels

_EXPORTING = {"onnx": ("onnx", "onnxscript", "onnxruntime"), "ncnn": ("ncnn", "pnnx", "onnx", "onnxscript")}
_EXPORTED = {"onnx": ("onnx/model.onnx",), "ncnn": (f"ncnn/{NCNN_PARAM}", f"ncnn/{NCNN_BIN}")}


@dataclass(frozen=True)
class Plan:
    source: ModelSource | NcnnSource
    sample: Sample | None
    output: Output
    destination: Destination | None
    audience: Audience  # who will see the release
    skipped: dict[str, str]  # stage to reason
    replaced: str | None  # a note, where the folder holds the release of another source


def plan(
    name: str, recipe: Recipe, cache: Cache, skipped: dict[str, str], account: access.Account, device: str
) -> Plan:
    """`skipped` holds the stages that the caller has already ruled out. `device` is what this machine must have."""
    skipped = _skipped_by(recipe) | skipped
    exports = recipe.export.formats if "export" not in skipped else []
    if not recipe.export.formats:  # what nobody asked for is not skipped
        skipped.pop("export", None)
    for format in exports:
        extras.require(f"--export {format}", *_EXPORTING[format], extra=format)
    with recipe.blaming("card.license"):
        licences.require_valid(rules.licence(License(id=None), recipe.card))
    pushing = "publish" not in skipped and not recipe.publish.dry_run
    if pushing:
        access.require_token(recipe.publish)

    named = recipe.evaluate.dataset != "auto"
    dataset = _enough_photos(recipe, cache, pushing) if named and "evaluate" not in skipped else None

    with recipe.blaming("source" if name == recipe.source else ""):
        found = own.identify(name, recipe, cache)
        if (
            found.is_tag and recipe.configure.format == "transformers" and not recipe.configure.labels
        ):  # refused without asking the Hub
            cache.step("format", [found, recipe.configure], FormatChoice, lambda work: _format(found, recipe))
    with recipe.blaming("configure.labels"):
        given = own.given_labels(found, recipe)
    if device.startswith("cuda"):
        cache.step("device", device, Record, lambda work: _require_device(device))
    path = Path(recipe.out).expanduser().absolute() / found.name
    if "card" not in skipped:
        own_files = found.local.folder if found.local else Path(found.checkpoint or "/").parent
        if (found.local or found.kind == "ncnn") and own_files.resolve() == path.resolve():
            raise InputError(f"The release would replace its own source in {path}.", "Choose another --out.")
        folder.require_writable(path)
    ready = own.prepare(origin.pin(found, recipe.fetch.revision), recipe, cache)
    source = _described(ready, recipe, given, cache)
    if pushing:
        rules.require_labels(source.notes)
    log.info(
        "source: %s is %s%s",
        download.shown(name),
        source.id,
        f" at commit {source.revision}" if source.revision else "",
    )
    log.info("format: %s, since %s", source.format, source.reason)

    if why := _no_accuracy(source, named):
        skipped, dataset = {"evaluate": f"no accuracy is claimed, since {why}"} | skipped, None
    elif not (dataset or "evaluate" in skipped):
        dataset = _enough_photos(recipe, cache, pushing)
    if exports and named and not dataset:  # an export is compared on photos that need not be scored
        dataset = locate_dataset(recipe, cache)

    target = access.locate(recipe.publish, source.name, account) if pushing or recipe.publish.repo else None
    output = Output(folder=path, repo=target.repo if target else None)
    if not target and "publish" not in skipped and not (target := _default_destination(recipe, source.name, account)):
        skipped["publish"] = publisher.DRY_RUN
    ours, files = Identity.of_source(source), _expected_files(source, exports, scored="evaluate" not in skipped)
    audience = _require_welcome(target, account, ours, files) if target and pushing else "private"
    replaced = None
    if "card" not in skipped and (other := folder.other_release_in(path, ours)):
        replaced = f"This replaces the local release of another source, {other}."
        log.warning("%s To keep that one, stop now and give another --out.", replaced)

    sample = choose_photos(dataset, recipe, cache) if dataset else None  # last, since it may download shards
    if sample and "evaluate" not in skipped and isinstance(source, ModelSource):
        if pushing:
            recipe.evaluate.require_claim(sample.size, sample.dataset.name)
        cache.step("screen", [sample, source.labels], Record, lambda work: _screen(sample, source.labels))
    return Plan(source, sample, output, target, audience, skipped, replaced)


def _default_destination(recipe: Recipe, name: str, account: access.Account) -> Destination | None:
    """Return where a dry run without `--repo` would push to, if there is a token that the Hub knows."""
    try:
        return access.locate(recipe.publish, name, account) if client.may_write() else None
    except (InputError, ServiceError) as error:
        log.warning("What a push would change is unknown. %s", error.cause)
        return None


def _require_welcome(target: Destination, account: access.Account, ours: Identity, files: list[str]) -> Audience:
    head = destination.head(target.repo)
    rules.require_fitting(target, head, ours, files)
    access.require_write(target, head, account)
    if not head:
        access.require_create(target, account)
        return rules.audience(target, head)
    rules.require_consent(target, rules.foreign_weights(head))
    if target.tag and destination.has_tag(target.repo, target.tag):
        tagged = destination.head(target.repo, target.tag)
        if not (tagged and (there := Identity.in_manifest(tagged.manifest)) and ours.is_same_model(there)):
            raise rules.tag_taken(target.repo, target.tag, tagged)
    return rules.audience(target, head)


def _expected_files(source: ModelSource | NcnnSource, exports: list[ExportFormat], *, scored: bool) -> list[str]:
    """Return the names of the files that the release is sure to have."""
    files = [CARD, MANIFEST, *(file for format in exports for file in _EXPORTED[format])]
    if isinstance(source, NcnnSource):
        return [*files, NCNN_PARAM, NCNN_BIN, *([LABELS] if source.names else [])]
    files += [CURVES] if source.curves else []
    return [*files, CONFIG, PROCESSOR, WEIGHTS, *([PREDICTIONS, PLOT] if scored else [])]


def _skipped_by(recipe: Recipe) -> dict[str, str]:
    skipped = {"evaluate": "no accuracy is claimed"} if recipe.evaluate.skip else {}
    if not (recipe.publish.dry_run or recipe.publish.repo or client.may_write()):
        skipped["publish"] = "there is no token and no --repo"
    return skipped


def _no_accuracy(source: ModelSource | NcnnSource, named: bool) -> str | None:
    """Why none can be measured. `named` says whether the user chose a dataset."""
    if isinstance(source, NcnnSource):
        return "ncnn's files do not record the preprocessing"
    head = source.labels
    if not head.are_known:
        return f"its {head.outputs:,} outputs are no known classes" if head.outputs else "it has no head"
    if source.untrained:
        return "its head is untrained"
    if (channels := source.blueprint.pretrained_cfg["input_size"][0]) not in (1, 3):
        return f"no photo has {channels} channels"
    return None if named or head.label_set else "its classes are no ImageNet's, and no --dataset was given"


def _enough_photos(recipe: Recipe, cache: Cache, pushing: bool) -> Dataset:
    dataset = locate_dataset(recipe, cache)
    if pushing and (sizes := [size for size in (dataset.images, recipe.evaluate.limit) if isinstance(size, int)]):
        recipe.evaluate.require_claim(min(sizes), dataset.name)
    return dataset


def locate_dataset(recipe: Recipe, cache: Cache) -> Dataset:
    with recipe.blaming("evaluate.dataset"):
        return catalog.locate(recipe.evaluate, cache)


def choose_photos(dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    limit, seed = recipe.evaluate.limit, recipe.evaluate.seed

    def choose(work: Path) -> Sample:
        from pipeline.evaluation import contents

        return contents.hashed(selection.select(work, dataset, limit, seed))

    sample = cache.step("photos", [dataset, limit, seed], Sample, choose)
    log.info("dataset: %d photos of %s", sample.size, dataset.name)
    return sample


# These need torch, so they are cached like a stage, and import it only when they run.


def _format(tag: Origin, recipe: Recipe) -> FormatChoice:
    from pipeline.models import description

    return description.of_tag(tag.id, recipe.configure)


def _described(
    pinned: Origin, recipe: Recipe, labels: str | list[str] | None, cache: Cache
) -> ModelSource | NcnnSource:
    def as_ncnn(work: Path) -> NcnnSource:
        log.info("reading the source ...")
        from pipeline.sources import ncnn_model

        return ncnn_model.describe(pinned, origin.settings(pinned), recipe.configure, labels)

    def as_pytorch(work: Path) -> ModelSource:
        log.info("reading the source ...")
        from pipeline.models import description

        return description.describe(pinned, origin.settings(pinned), recipe.configure, labels)

    key = [pinned, recipe.configure, labels]
    if pinned.kind == "ncnn":
        return cache.step("describe", key, NcnnSource, as_ncnn)
    return cache.step("describe", key, ModelSource, as_pytorch)


def _require_device(device: str) -> Record:
    from pipeline.models import devices

    devices.choose(device)
    return Record()


def _screen(sample: Sample, head: Labels) -> Record:
    """What can be known of the photos without decoding them."""
    from pipeline.evaluation import classes
    from pipeline.evaluation.pixels import decoding
    from pipeline.models import labels

    classes.match(sample, labels.names_of(head), head.label_set)
    if sample.dataset.kind == "folder" and sample.dataset.path:
        for photo in selection.photos_of(sample):
            decoding.check_header(photo.id, sample.dataset.path / photo.file)
    return Record()

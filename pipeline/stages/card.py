"""Renders the card and `release.json`, and writes the release folder."""

from pathlib import Path

from pipeline.checks.records import Verified
from pipeline.core import resources
from pipeline.core.cache import Cache
from pipeline.core.filenames import CARD, MANIFEST, PREDICTIONS
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.evaluation import prediction_file
from pipeline.evaluation.records import Evaluated
from pipeline.models.records import Configured
from pipeline.release import card_options, folder, manifest, pictures
from pipeline.release.card_contents import CardContents
from pipeline.release.facts import Facts
from pipeline.release.records import Built
from pipeline.sources import timm_results
from pipeline.sources.records import Fetched
from pipeline.stages import evaluate, evidence, fetch
from pipeline.stages.state import State
from pipeline.targets.records import Exports


def run(state: State) -> Built:
    """Return the finished folder, with the hashes of its files."""
    log.info("card ...")
    facts, cache = _facts(state), state.cache
    files: dict[str, File | bytes] = {**state.released_model.files, **state[Exports].files}
    files |= facts.source.further_files()
    standing, class_results = timm_results.standing(facts.source), None
    if standing:
        files |= pictures.of_standing(standing, cache)
    if facts.score:
        files[PREDICTIONS] = prediction_file.without_names(state[Evaluated].predictions)
        drawn = pictures.of_score(state[Evaluated], state.model_source.task, cache, smoke_test=facts.smoke_test)
        files |= drawn.files
        class_results = drawn.class_results
    sizes = {name: file.size if isinstance(file, File) else len(file) for name, file in files.items()}
    contents = CardContents(facts, standing, class_results, sizes, card_options.template(facts.recipe))
    files[CARD] = card = _card(contents, state.plan.repo, cache)
    files[MANIFEST] = manifest.render(facts, files, card)
    return folder.write(state.plan.folder, files)


def _card(contents: CardContents, repo: str | None, cache: Cache) -> bytes:
    """Return the card through the cache, since compiling its templates takes a tenth of a cached run."""

    def render(work: Path) -> File:
        from pipeline.release import model_card

        (work / CARD).write_bytes(model_card.render(contents, repo))
        return File.at(work / CARD)

    templates = [path.read_bytes() for path in sorted(resources.MODEL_CARDS.rglob("*.j2"))]
    # The contents count as text, because the card shows names that a record's cache key leaves out.
    key = [repr(contents), contents.facts.labels_option, repo, templates]
    return cache.step("card", key, File, render).path.read_bytes()


def _facts(state: State) -> Facts:
    plan, score = state.plan, None
    if (evaluated := state.get(Evaluated)) and plan.sample:
        score = evaluated.score.model_copy(update={"split": plan.sample.dataset.published_split})
    return Facts(
        recipe=plan.recipe,
        versions=state.versions,
        source=plan.source,
        assumptions=evidence.assumptions(state),
        fetched=state[Fetched].model,
        license=fetch.release_licence(state),
        credits=state[Fetched].credits,
        configured=state.get(Configured),
        verified=state[Verified],
        exports=state[Exports].checks,
        ways=state[Exports].ways,
        exported_files=tuple(state[Exports].files),
        calibration=plan.calibration,
        sample=plan.sample,
        score=score,
        gate=evaluate.verdict(state),
    )

"""Renders the card and `release.json`, and writes the release folder."""

from pathlib import Path

from pipeline.checks.records import Verified
from pipeline.core import resources
from pipeline.core.cache import Cache
from pipeline.core.filenames import CARD, MANIFEST, PLOT, PREDICTIONS
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.evaluation import prediction_file
from pipeline.evaluation.records import Evaluated
from pipeline.models.records import Configured
from pipeline.release import folder, manifest, plot, rebuilding
from pipeline.release.facts import Facts
from pipeline.release.records import Built
from pipeline.sources.records import Fetched
from pipeline.stages import evaluate, evidence, fetch
from pipeline.stages.state import State
from pipeline.targets.records import Exports


def run(state: State) -> Built:
    """Return the finished folder, with the hashes of its files."""
    log.info("card ...")
    facts = _facts(state)
    files: dict[str, File | bytes] = {**state.released_model.files, **state[Exports].files}
    files |= facts.source.further_files()
    if score := facts.score:
        files[PREDICTIONS] = prediction_file.without_names(state[Evaluated].predictions)
        key = [score, facts.smoke_test]
        files[PLOT] = state.cache.step("plot", key, File, lambda work: plot.draw(work / PLOT, score, facts.smoke_test))
    files[CARD] = card = _card(facts, state.plan.repo, state.cache)
    files[MANIFEST] = manifest.render(facts, files, card)
    return folder.write(state.plan.folder, files)


def _card(facts: Facts, repo: str | None, cache: Cache) -> bytes:
    """Return the card through the cache, since compiling its templates takes a tenth of a cached run."""

    def render(work: Path) -> File:
        from pipeline.release import model_card

        (work / CARD).write_bytes(model_card.render(facts, repo))
        return File.at(work / CARD)

    templates = [path.read_bytes() for path in sorted(resources.MODEL_CARDS.rglob("*.j2"))]
    # The facts count as text, because the card shows names that a record's cache key leaves out.
    return cache.step("card", [repr(facts), rebuilding.command(facts), repo, templates], File, render).path.read_bytes()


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

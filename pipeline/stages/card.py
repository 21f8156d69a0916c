"""Renders the card and `release.json`, and writes the release folder."""

from pipeline.checks.records import Verified
from pipeline.core.filenames import CARD, MANIFEST, PLOT, PREDICTIONS
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.evaluation import prediction_file
from pipeline.evaluation.records import Evaluated
from pipeline.models.records import Configured
from pipeline.release import folder, manifest, plot
from pipeline.release.facts import Facts
from pipeline.release.records import Built
from pipeline.sources.records import Fetched
from pipeline.stages import evaluate, fetch
from pipeline.stages.state import State
from pipeline.targets.records import Exports


def run(state: State) -> Built:
    """Return the finished folder, with the hashes of its files."""
    from pipeline.release import model_card  # `matrix` imports the stages where Jinja is not installed.

    log.info("card ...")
    facts = _facts(state)
    files: dict[str, File | bytes] = {**state.released_model.files, **state[Exports].files}
    files |= facts.source.further_files()
    if score := facts.score:
        files[PREDICTIONS] = prediction_file.without_names(state[Evaluated].predictions)
        key = [score, facts.smoke_test]
        files[PLOT] = state.cache.step("plot", key, File, lambda work: plot.draw(work / PLOT, score, facts.smoke_test))
    files[CARD] = card = model_card.render(facts, state.plan.repo)
    files[MANIFEST] = manifest.render(facts, files, card)
    return folder.write(state.plan.folder, files)


def _facts(state: State) -> Facts:
    plan, score = state.plan, None
    if (evaluated := state.get(Evaluated)) and plan.sample:
        score = evaluated.score.model_copy(update={"split": plan.sample.dataset.published_split})
    return Facts(
        recipe=plan.recipe,
        versions=state.versions,
        source=plan.source,
        fetched=state[Fetched].model,
        license=fetch.release_licence(state),
        configured=state.get(Configured),
        verified=state[Verified],
        exports=state[Exports].checks,
        sample=plan.sample,
        score=score,
        gate=evaluate.verdict(state),
    )

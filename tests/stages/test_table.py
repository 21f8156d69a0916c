"""One table serves every source, and a gate only judges."""

import copy

from pipeline import recipe
from pipeline.release.publishing import access
from pipeline.stages import runner
from pipeline.stages.table import COMPUTING, STAGES
from tests.support import micro
from tests.support.ncnn_files import upscaler


def test_each_stage_has_its_own_type_of_output():
    assert len({stage.output for stage in STAGES}) == len(STAGES) == 8


def test_an_ncnn_model_skips_stages_with_a_reason(cli, tmp_path):
    result = cli(upscaler(tmp_path / "up.param")[0]).json
    assert result["skipped"].keys() == {"configure", "convert", "evaluate", "publish"}
    assert result["skipped"]["convert"] == "an ncnn model is released as it is"
    assert [check["name"] for check in result["verify"]["checks"]] == ["weights", "run"]


def test_neither_a_stage_nor_a_gate_changes_the_state(hub, photo_folder):
    flags = {"evaluate.dataset": str(photo_folder), "evaluate.expect_top1": 50, "card.license": "isc"}
    planned = runner.start(
        micro.NAME, recipe.load([], flags), access.account(), until=None, refresh=False, device="cpu"
    )
    state = runner.advance(planned, COMPUTING)
    assert (planned.outputs, [type(output) for output in state.outputs]) == ((), [stage.output for stage in COMPUTING])
    before = copy.deepcopy((state.plan, state.outputs))
    assert [stage.gate(state) for stage in STAGES if stage.gate] == [None] * 3
    assert (state.plan, state.outputs) == before

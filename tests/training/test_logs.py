import gzip
import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import pipeline
from pipeline.training import logs as reader
from tests.support import logs, outside
from tests.support.logs import EMA, RAW

SHARED = outside.ROOT.parent / "shared" / "data" / "logs"
EXPECTED = json.loads((SHARED / "expected.json").read_text()) if SHARED.is_dir() else {}
# text, the step that epoch 0 has in it, the steps' distance, whether it has an EMA
DIALECTS = {
    "vmamba": (logs.vmamba(), 0, 1, True),
    "convnext": (logs.convnext(), 0, 1, True),
    "convnext json": (logs.json_lines(), 0, 1, True),
    "a fork's json": (logs.json_lines("test_ema_acc1"), 0, 1, True),
    "timm": (logs.summary(), 0, 1, False),
    "mmengine": (logs.mmengine(), 1, 1, False),
    "trainer": (logs.trainer(), 10, 10, False),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "any name"

    def call(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return pipeline.inspect(path).log

    return call


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "_about"])
def test_a_real_log_gives_what_awk_found(name, command):
    expected, found = EXPECTED[name], command("inspect", SHARED / name).json
    assert (found["unit"], found["last"]) == (expected["unit"], expected["last"])
    assert [[test["weights"], test["scores"]["top1"]] for test in found["tests"]] == expected["evals_outside_training"]
    for kind in ("raw", "ema"):
        assert bool(found["series"][kind]) == bool(expected[kind])
        for metric, about in expected[kind].items():
            scale = 100 if "mAP" in metric or "mmseg0" in name or metric == "eval_f1" else 1
            series, best = found["series"][kind][metric], found["best"][kind][metric]
            assert (len(series), best["steps"]) == (about["points"], about["best_at"])
            ends = [about["first"][0], scale * about["first"][1], about["final"][0], scale * about["final"][1]]
            assert [*series[0], *series[-1], best["value"]] == pytest.approx([*ends, scale * about["best"]])


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        gzip.compress,
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.rstrip(),
    ],
)
def test_each_dialect_keeps_raw_and_ema_apart_however_it_is_saved(name, saved, read):
    text, first, stride, has_ema = DIALECTS[name]
    series = read(saved(text.encode())).series
    assert series["raw"]["top1"] == [(first + stride * epoch, value) for epoch, value in RAW.items()]
    assert series["ema"].get("top1") == (list(EMA.items()) if has_ema else None)


@given(name=st.sampled_from(list(DIALECTS)), share=st.floats(0, 1))
@example(name="timm", share=0.453125)  # within the last number of the first row
@example(name="timm", share=0.25)
def test_a_log_that_is_cut_anywhere_gives_only_true_points(name, share, read):
    text = DIALECTS[name][0]
    whole = read(text)
    try:
        cut = read(text[: int(share * len(text))])
    except pipeline.InputError:
        assert share < 0.25 or text[: int(share * len(text))].count("\n") < 2  # a header, and no whole row
        return
    for kind, metrics in cut.series.items():
        assert all(points == whole.series[kind][metric][: len(points)] for metric, points in metrics.items())
    assert all(points == whole.loss[which][: len(points)] for which, points in cut.loss.items())
    assert len(cut.series["raw"].get("top1", ())) >= int(4 * share) - 1


@pytest.mark.parametrize("step", ['"7"', "[]", "9" * 400])
def test_a_step_that_is_no_number_is_named(step, read):
    with pytest.raises(pipeline.InputError, match="is no step"):
        read(f'{{"log_history": [{{"step": 1, "eval_f1": 1}}, {{"step": {step}, "eval_f1": 1}}]}}')


@given(name=st.sampled_from(list(DIALECTS)), at=st.floats(0, 1), junk=st.binary(max_size=6))
def test_damage_gives_a_log_or_a_clear_error(name, at, junk, read):
    data = DIALECTS[name][0].encode()
    place = int(at * len(data))
    try:
        json.loads(read(data[:place] + junk + data[place + 3 :]).model_dump_json())
    except pipeline.InputError as error:
        assert "any name" in error.cause  # noqa: PT017


def test_the_loss_is_at_fractional_epochs_and_nan_is_reported(read):
    found = read(logs.vmamba().replace("loss 3.4000 (3.9000)", "loss nan (nan)") + "\xff")
    assert found.loss["current"][:4] == [(0, 4.0), (0.5, 4.4), (1, 3.0), (2, 2.0)]
    assert (found.loss["average"][:2], found.diverged) == ([(0, 4.9), (0.5, 4.9)], [1.5])
    assert read(logs.mmengine()).loss["current"][0] == (0.5, 4.4)


def test_a_resume_evaluates_once_and_a_repeated_epoch_replaces_the_earlier(read):
    killed = logs.vmamba([0, 1, 2]).rpartition("[2025-03-01 10:00:00 tiny] (main.py 1): INFO  * Acc@1 63.875")[0]
    resumed = "INFO ==> Resuming form ckpt_epoch_1.pth\nINFO  * Acc@1 99.000 Acc@5 99.500\n"
    assert read(killed + resumed).series["raw"]["top1"] == [(0, RAW[0]), (1, RAW[1])]
    found = read(killed + resumed + logs.vmamba([1, 2]).replace("41.500", "63.875"))
    assert (found.best["raw"]["top1"].steps, found.final["raw"]["top1"]) == ([1, 2], (2, 63.875))
    assert found.tests == [{"weights": "raw", "scores": {"top1": 99.0, "top5": 99.5}}]


@pytest.mark.parametrize(
    ("line", "scores"),
    [
        (
            "mmengine - INFO - Epoch(test) [9/9]  coco/bbox_mAP: 0.4270  coco/bbox_mAP_s: -1.0000  time: 0.1",
            {"bbox_mAP": 42.7},
        ),
        (
            "mmengine - INFO - Epoch(test) [9/9]  accuracy/top1: 80.5000data_time: 0.5454  time: 0.5699  ",
            {"top1": 80.5},
        ),
        ("mmengine - INFO - Iter(test) [9/9]    aAcc: 0.9000  mIoU: 0.4700  time: 0.1", {"aAcc": 0.9, "mIoU": 0.47}),
        (
            "mmseg - INFO - Iter(val) [250]\tmIoU: 0.4700, IoU.chest of drawers: 0.2500",
            {"mIoU": 47, "IoU.chest of drawers": 25},
        ),
        ('{"accuracy/top1": 81.5, "data_time": 0.1, "time": 0.2}', {"top1": 81.5}),
        ("* Acc@1 81.250 Acc@5 95.500 loss 0.800", {"top1": 81.25, "top5": 95.5, "loss": 0.8}),
    ],
)
def test_a_run_that_only_tests(line, scores, read):
    found = read(line + "\n")
    assert (found.tests, found.series) == ([{"weights": "raw", "scores": scores}], {"raw": {}, "ema": {}})


def test_mmpretrain_marks_the_raw_weights_where_it_scores_both(read):
    series = read(logs.mmengine("accuracy/top1_origin: 5.0000  accuracy/top1")).series
    assert (series["raw"]["top1"][0], series["ema"]["top1"][0]) == ((1, 5.0), (1, RAW[0]))


@pytest.mark.parametrize(
    "line",
    [
        "mmseg - INFO - Iter [400/800]\tlr: 0.1, aAcc: 0.9000, mIoU: 0.4700, decode.acc_seg: 80.0, loss: 0.5",
        '{"mode": "train", "epoch": 3, "iter": 400, "aAcc": 0.9, "mIoU": 0.47, "decode.acc_seg": 80.0, "loss": 0.5}',
    ],
)
def test_scores_within_a_training_line(line, read):
    assert read(line + "\n").series["raw"] == {"aAcc": [(400, 90)], "mIoU": [(400, 47)]}


def test_a_summary_from_a_spreadsheet(read):
    text = "My run;;;\n;;;\n" + logs.summary().replace(",", ";").replace(".", ",").upper() + ";;;\n"
    backwards = "".join(",".join(row.split(",")[::-1]) + "\n" for row in logs.summary().split())
    assert read(text).series == read(backwards).series == read(logs.summary()).series


@pytest.mark.parametrize(
    "content", [b"", b"hello\n", b'{"a": 1}\n', b"loss=dict(type='CE')\n", logs.vmamba().encode("utf-16")]
)
def test_an_unknown_format_is_an_error(content, read):
    with pytest.raises(pipeline.InputError, match="known dialect"):
        read(content)


def test_a_log_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 2_000_000)
    for content in (b"\n" * 2_000_001, gzip.compress(b"\n" * 50_000_000)):
        with pytest.raises(pipeline.InputError, match="too much for a log"):
            read(content)


def test_logs_need_no_torch(tmp_path):
    Path(tmp_path, "log.txt").write_text(logs.vmamba())
    script = (
        "import sys, pipeline; pipeline.inspect('.'); pipeline.curves(['log.txt'], 'c.png');"
        "pipeline.collect('.', '../kept', logs_only=True); print('torch' in sys.modules)"
    )
    assert outside.python("-c", script, cwd=tmp_path).stdout.split() == ["False"]


@pytest.mark.parametrize(
    ("args", "columns", "expected"),
    [
        ("model_ema: false", "eval_top1,eval_other", {"raw": 50, "ema": None}),
        ("model_ema: true", "eval_top1,eval_other", {"raw": None, "ema": 50}),
        ("{model_ema: true, model_ema_force_cpu: true}", "eval_top1,eval_other", {"raw": 50, "ema": None}),
        ("model_ema: true", "eval_top1,eval_top1_ema", {"raw": 50, "ema": 60}),
    ],
)
def test_timms_arguments_say_which_weights_its_summary_scores(args, columns, expected, tmp_path):
    (tmp_path / "args.yaml").write_text(args)
    (tmp_path / "summary.csv").write_text(f"epoch,{columns}\n0,50,60\n")
    best = pipeline.inspect(tmp_path).log.best
    assert {kind: scores["top1"].value if scores else None for kind, scores in best.items()} == expected

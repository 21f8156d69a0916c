"""A cheaper first pass, or another way's score, must end in the answers of a plain pass in fp32."""

from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.evaluation import outcome_file, precedents
from pipeline.evaluation.inference.answers import summarise
from pipeline.evaluation.inference.engines import Cheaper, Engine
from pipeline.evaluation.inference.streams import Streams
from pipeline.evaluation.passes import Passes
from pipeline.evaluation.pixels import batches
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.models.preprocessing import Preprocessing
from pipeline.targets import onnx
from tests.support import micro, outside, photos

CPU = torch.device("cpu")


def answered(count, spread, error, precision="int8"):
    """Return the result for random logits, whether it has fp32's answers, and how many photos each engine ran."""
    random, ran = torch.Generator().manual_seed(count), Counter()
    logits, noise = torch.randn(2, count, 20, generator=random)

    def engine(precision, table):
        return Engine("test", precision, {CPU: lambda which: ran.update({precision: len(which)}) or table[which]})

    feed = SimpleNamespace(photos=range(count), hashes=[f"{n:064x}" for n in range(count)], again=iter)
    runner, truths = Streams([CPU], 2, (224, 224), count), logits.argmax(1).numpy()
    passes = Passes(runner, lambda part, _: torch.tensor(part), feed, truths, 0, engine("fp32", spread * logits))
    cheaper = Cheaper(precision, lambda: engine(precision, spread * logits + error * noise))
    result = passes.answer(iter(range(count)), cheaper)
    return result, np.array_equal(result.answers["top"][:, 0], truths), ran


@settings(max_examples=25)
@given(st.integers(128, 400), st.floats(0.1, 50), st.floats(0, 3), st.sampled_from(["int8", "bf16"]))
def test_the_answers_are_those_of_fp32_whichever_way_is_taken(count, spread, error, precision):
    assert answered(count, spread, error, precision)[1]


def test_a_first_pass_spares_most_photos_the_pass_in_fp32():
    result, _, ran = answered(1000, 30, 0.1)
    assert (result.method.precision, ran["int8"]) == ("int8", 1000)
    assert 56 <= result.rechecks.rerun + result.rechecks.audited <= ran["fp32"] < 200


@pytest.mark.parametrize(("spread", "error", "tried"), [(0.1, 0.001, 0), (30, 3, 32)])
def test_a_first_pass_that_would_not_pay_is_given_up_early(spread, error, tried):
    result, is_right, ran = answered(1000, spread, error)
    assert (result.method.precision, result.rechecks, is_right) == ("fp32", None, True)
    assert (ran["int8"], ran["fp32"]) == (tried, 1000)


@pytest.mark.skipif(not outside.ON_3_14, reason=outside.NEEDS_3_14)
def test_a_release_runs_each_photo_through_its_export_once_and_scores_as_without_that(cli, hub, monkeypatch):
    model = micro.randomised(micro.NAME)
    model.head.fc.weight.data *= 100  # as decisive as a trained one
    micro.serve(hub, micro.NAME, model)
    photos.write(Path("set"), {f"{photos.SYNSETS[n % 8]}/{n}.jpg": photos.encoded(n) for n in range(130)})
    ran, opened = Counter(), onnx.Onnx._session

    def counting(self, folder, threads=0):
        with opened(self, folder, threads) as session:
            run = session.run
            session.run = lambda names, given: ran.update([given["pixel_values"].tobytes()]) or run(names, given)
            yield session

    monkeypatch.setattr(onnx.Onnx, "_session", contextmanager(counting))
    options = micro.NAME, "--dataset", "set", "--harder-photos", "--export", "onnx", "--dry-run"
    shared = cli(*options, "--refresh")
    # The check's batch of three photos is repeated one by one, and so is the probe on which the time is measured.
    assert len([pixels for pixels, times in ran.items() if times > 1]) <= 3 < 130 <= len(ran)
    assert "own processor and its ONNX file" in Path(shared.json["folder"], "README.md").read_text()
    plain = cli(*options, "--precision", "fp32")

    def figures(run):
        return [(way["name"], way["metrics"], way["changed"]) for way in run.json["ways"]]

    assert (shared.json["evaluate"]["forward"], plain.json["evaluate"]["forward"]) == ("onnx", "swin")
    assert (figures(shared), shared.json["evaluate"]["metrics"]) == (figures(plain), plain.json["evaluate"]["metrics"])
    assert (shared.stderr.count("spot-checked"), plain.stderr.count("spot-checked")) == (3, 0)


@pytest.mark.parametrize(("change", "carried"), [(0.3, True), (1.0, False)])
def test_an_earlier_answer_holds_only_for_nearly_the_same_pixels(change, carried, monkeypatch):
    steps = Preprocessing(3, "center", (2, 2), (2, 2), "bicubic", True, (0.5,) * 3, (0.25,) * 3)
    loaded = [Loaded(str(n), "", bytes([n] * 12)) for n in range(10)]
    answers = summarise(10 * torch.eye(10), np.arange(10), exact=True)
    monkeypatch.setattr(outcome_file, "read", lambda _: SimpleNamespace(places=np.arange(1, 10), answers=answers[1:]))
    score = SimpleNamespace(forward="onnx", precision="fp32", device="cpu")
    earlier = precedents.Earlier(SimpleNamespace(score=score), SimpleNamespace(steps=steps, all=lambda: loaded))

    def collate(part, device):
        return batches.normalised(steps, [part[0].data], device) + (part[0].name == "5") * change / 255 / 0.25

    first = precedents.first_pass(earlier, loaded, collate).answers
    assert np.flatnonzero(first["gap"] == 0).tolist() == ([0] if carried else [0, 5])  # The first had no answer.
    assert not first["exact"].any()

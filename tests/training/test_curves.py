import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import logs
from tests.support.logs import EMA, RAW


@pytest.fixture
def curves(command):
    for name, text in (
        ("=a $1$/log.txt", logs.vmamba()),
        ("_b/log.txt", logs.convnext()),
        ("state.json", logs.trainer()),
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return lambda out, *args: command("curves", "=a $1$/log.txt", "_b/log.txt", "--out", out, *args)


def test_the_points_as_csv_with_a_fit_and_a_scaled_loss(curves):
    run = curves("c.csv", "--fit", 1, 3, "--extend-to", 10, "--loss-scale", 2)
    with Path("c.csv").open(newline="") as stream:
        rows = list(csv.reader(stream))[1:]

    def points(*names):
        return [(float(step), float(value)) for *own, step, value in rows if tuple(own) == names]

    assert points("'=a $1$", "ema", "top1") == list(EMA.items())
    assert points("_b", "average", "loss")[0] == (0, 9.8)
    at_ten = np.polyval(np.polyfit([1, 2, 3], [RAW[1], RAW[2], RAW[3]], 1), 10)
    assert points("_b", "raw fit", "top1")[-1] == (10, pytest.approx(at_ten))
    assert run.json["fits"][0]["value"] == pytest.approx(at_ten)


def test_a_plot_names_every_run_and_follows_its_options(curves):
    assert curves("c.svg", "--metric", "TOP5", "--ylim", 70, 95).status == 0
    text = Path("c.svg").read_text()
    assert all(words in text for words in ("=a $1$, raw", "_b, ema", "top5 (%)", ">95<"))
    assert "training loss" not in text
    assert curves("c.png", "--loss-scale", "log", "--xlim", 0, 2).status == 0
    assert Image.open("c.png").size == (960, 696)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("c.pdf",), "is no .png"),
        (("c.png", "--metric", "mIoU"), "No log has"),
        (("c.png", "--fit", 7, 9), "two points"),
        (("c.png", "--xlim", 3, 1), "lower number"),
        (("c.png", "--extend-to", 9), "needs a line"),
        (("c.png", "--loss-scale", "big"), "cannot be big"),
        (("c.png", "state.json"), "others iterations"),
        (("summary.csv",), "something else"),
    ],
)
def test_bad_input_writes_nothing(args, cause, curves):
    Path("summary.csv").write_text("mine")
    run = curves(*args)
    assert (run.status, Path("summary.csv").read_text(), list(Path().glob("*c.p*"))) == (2, "mine", [])
    assert cause in run.json["error"]["cause"]

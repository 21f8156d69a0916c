"""Refresh `configs/timm-results/` from timm's repository, whose wheel lacks these results.

Usage: python scripts/refresh_timm_results.py [--clone-from URL_OR_PATH] [--out DIR]
"""

import argparse
import csv
import json
import subprocess
import tempfile
from pathlib import Path

REPOSITORY = "https://github.com/huggingface/pytorch-image-models"
TABLE = "results/results-imagenet.csv"
# These are the ones that hubship reads.
COLUMNS = {"model", "img_size", "top1", "top5", "param_count", "crop_pct", "interpolation"}


def refresh(clone_from: str, out: Path) -> None:
    """Copy the table and the licence unchanged from the newest commit, and record that commit beside them."""
    with tempfile.TemporaryDirectory() as clone:
        subprocess.run(["git", "clone", "--quiet", "--bare", "--depth", "1", "--", clone_from, clone], check=True)
        commit, table, licence = (
            subprocess.run(["git", "--git-dir", clone, *words], check=True, capture_output=True).stdout
            for words in (["rev-parse", "HEAD"], ["show", f"HEAD:{TABLE}"], ["show", "HEAD:LICENSE"])
        )
    if missing := COLUMNS - set(csv.DictReader(table.decode().splitlines()).fieldnames or ()):
        raise SystemExit(f"{TABLE} has no column {min(missing)} any more. Nothing was changed.")
    if b"Apache License" not in licence:
        raise SystemExit("timm's licence is no longer Apache's. Read it before copying. Nothing was changed.")
    source = {
        "repository": REPOSITORY,
        "commit": commit.decode().strip(),
        "path": TABLE,
        "authors": "Ross Wightman and timm's contributors",
        "license": "Apache-2.0",
    }
    out.mkdir(parents=True, exist_ok=True)
    (out / Path(TABLE).name).write_bytes(table)
    (out / "LICENSE").write_bytes(licence)
    (out / "source.json").write_text(json.dumps(source, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clone-from", default=REPOSITORY, help="a mirror or a local clone of timm's repository")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "configs" / "timm-results")
    refresh(**vars(parser.parse_args()))

"""Downloads the next model of a catalogue into the Hub client's cache, while the current one is worked on.

A child process does that, by running this module. Unlike a thread, it can be stopped at any moment, and its progress
bars, retries and failures show nowhere. The model's own release pins and checks its files as always: it finds them in
the cache, waits for the lock on one that is under way, or downloads them itself.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache

from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.recipe import Recipe
from pipeline.sources import adapters, fetching, resolving
from pipeline.stages import preflight

_SECONDS_TO_TIDY_UP = 0.5  # A stopped child removes its partial file, which takes far less.


class EarlyDownload:
    """The download of one job's weights. It also stops when the program ends."""

    def __init__(self, name: str, recipe: Recipe, until: str | None) -> None:
        self._name, self._recipe, self._until = name, recipe, until
        self._stop: weakref.finalize[..., EarlyDownload] | None = None

    def start(self) -> None:
        """Start the download, unless there is nothing to download. This neither waits nor fails."""
        with suppress(Exception), tempfile.TemporaryFile() as order:  # The job reports any error when it runs.
            if not _lacks_weights(self._name, self._recipe):
                return
            pickle.dump((self._name, self._recipe, self._until), order)
            order.seek(0)
            # A calling program may have changed these since it started.
            ours = {"HF_HUB_CACHE": str(constants.HF_HUB_CACHE), "HF_ENDPOINT": constants.ENDPOINT}
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=order,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | ours | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            self._stop = weakref.finalize(self, _end, child)

    def stop(self) -> None:
        """End the download, if it is still under way."""
        if self._stop:
            self._stop()


def _lacks_weights(name: str, recipe: Recipe) -> bool:
    """Return whether the job is on the Hub and will have to download weights. This makes no request."""
    # Identifying a local model would hash it, and a cached adaptation does not need its original's weights.
    if constants.is_offline_mode() or Path(name).expanduser().exists() or resolving.adapts(recipe):
        return False
    found = resolving.identify(name, recipe, Cache())
    names = [found.address] if found.address else [*fetching.USUAL_WEIGHTS, *adapters.WEIGHTS]
    return found.repo is not None and not any(
        isinstance(try_to_load_from_cache(found.repo, file, revision=recipe.fetch.revision), str) for file in names
    )


def _end(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(_SECONDS_TO_TIDY_UP)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _download(name: str, recipe: Recipe, until: str | None) -> None:
    with housekeeping.in_use():
        pinned = fetching.pin(preflight.check_cheaply(name, recipe, Cache(), until=until), recipe.fetch.revision)
    if pinned.address:
        fetching.local_path(pinned)
    else:
        fetching.files(pinned, work=Path())  # Only a download from outside the Hub would go into `work`.


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the Hub's client removes its partial file
    _download(*pickle.load(sys.stdin.buffer))

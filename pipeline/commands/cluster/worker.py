"""One model's cached stages, as a Ray task."""

import logging
import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pipeline.commands.cluster import shipping
from pipeline.core import cache as workdir
from pipeline.core import housekeeping
from pipeline.core.errors import HubshipError, InputError, reporting_file_errors
from pipeline.core.progress import log
from pipeline.evaluation.records import Sample
from pipeline.hub import credentials
from pipeline.stages import runner

STAGES = [stage for stage in runner.STAGES if stage.cached]


@dataclass(frozen=True)
class Order:
    plan: runner.Known
    refresh: bool
    photos: list[Any]  # Ray's references to `shipping.pack_photos`
    code: str
    read_token: str | None = field(repr=False)


def prove(order: Order) -> shipping.Stages | HubshipError:
    """Returns a failure, since Ray would wrap a raised one in its traceback."""
    import ray

    log.addHandler(logging.StreamHandler())  # Ray shows it on the driver, behind the model's name
    log.setLevel(logging.INFO)
    log.propagate = False
    if order.read_token:
        os.environ[credentials.READ_TOKEN] = order.read_token
    if order.code != workdir.code_hash():
        return InputError("A Ray worker has another hubship than this machine.", "Install the same commit on all.")

    known = runner.settings(order.plan["recipe"], order.refresh) | order.plan
    known["device"] = known["device"].partition(":")[0]  # Ray shows the task only the GPU that it chose
    try:
        with reporting_file_errors(), housekeeping.in_use():
            if sample := known["sample"]:
                unpack = partial(shipping.unpack_photos, sample, map(ray.get, order.photos))
                # Never refreshed: another task on this machine may be reading them.
                known["sample"] = workdir.Cache().step("shipped", [sample, sample.dataset.name], Sample, unpack)
            runner.run_stages(map(_judged_on_the_driver, STAGES), known)
            return shipping.pack_stages(known, [stage.name for stage in STAGES])
    except HubshipError as error:
        return error


def _judged_on_the_driver(stage: runner.Stage) -> runner.Stage:
    # The score of a failed gate is worth sending back. A licence that fails should stop the work here.
    return replace(stage, gate=None) if stage is runner.EVALUATE else stage

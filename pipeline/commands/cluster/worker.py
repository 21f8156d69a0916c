"""Runs the computing stages of one model, as a Ray task."""

import logging
import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pipeline.commands.cluster import shipping
from pipeline.core import housekeeping
from pipeline.core.cache import Cache, code_hash
from pipeline.core.errors import HubshipError, InputError, reporting_file_errors
from pipeline.core.progress import log
from pipeline.evaluation.records import Sample
from pipeline.hub import credentials
from pipeline.release.publishing import access
from pipeline.stages import runner
from pipeline.stages.state import Plan, State
from pipeline.stages.table import COMPUTING


@dataclass(frozen=True)
class Order:
    """All that a worker is sent."""

    plan: Plan
    refresh: bool
    photos: dict[str, list[Any]]  # Ray's references to the parcels of each sample, by its field in the plan
    code: str  # the hash of the driver's hubship
    read_token: str | None = field(repr=False)


def compute(order: Order) -> shipping.Shipment | HubshipError:
    """Return the outputs of the stages. A failure is returned too, since Ray would wrap a raised one in a traceback."""
    import ray

    log.addHandler(logging.StreamHandler())  # Ray shows the log on the driver, behind the model's name.
    log.setLevel(logging.INFO)
    log.propagate = False
    if order.read_token:
        os.environ[credentials.READ_TOKEN] = order.read_token
    if order.code != code_hash():
        return InputError("A Ray worker has another hubship than this machine.", "Install the same commit on all.")
    # Ray shows the task only the GPU that it chose, so a GPU's number means nothing here.
    recipe = order.plan.recipe.model_copy(update={"device": order.plan.recipe.device.partition(":")[0]})
    # The driver applies the accuracy gate, since a score that fails it is still worth sending back.
    stages = [replace(stage, gate=None) if stage.name == "evaluate" else stage for stage in COMPUTING]
    try:
        with reporting_file_errors(), housekeeping.in_use():
            plan = replace(order.plan, recipe=recipe)
            for name, parcels in order.photos.items():
                unpack = partial(shipping.unpack_photos, sample := getattr(plan, name), map(ray.get, parcels))
                # They are never refreshed, since another task on this machine may be reading them.
                here: Any = Cache().step("shipped", [sample, sample.dataset.name], Sample, unpack)
                plan = replace(plan, **{name: here})
            state = State(plan, Cache(refresh=order.refresh), access.account())
            return shipping.pack_outputs(runner.advance(state, stages))
    except HubshipError as error:
        return error

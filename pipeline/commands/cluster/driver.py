"""Drive a release on Ray. Workers run the cached stages, while this machine plans, writes the folders and pushes."""

import os
import socket
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from pipeline.commands.cluster import shipping, worker
from pipeline.commands.cluster.shipping import Received
from pipeline.core import extras, housekeeping
from pipeline.core.cache import code_hash
from pipeline.core.errors import HubshipError, InputError, ServiceError, reporting_file_errors
from pipeline.core.progress import log
from pipeline.hub import credentials
from pipeline.sources.source import ModelSource
from pipeline.stages import runner
from pipeline.stages.records import Result
from pipeline.stages.state import State
from pipeline.stages.table import COMPUTING

RETRIES = 3  # how often a model is tried again after its worker died


def release(starts: Sequence[Callable[[], State]], address: str) -> Generator[Callable[[], Result]]:
    """Submit every model, then yield for each a function that waits for its worker and finishes the release.

    Each of `starts` plans one release. If it raises, the function yielded in its place raises that error.
    """
    extras.require("--ray", "ray", extra="ray")
    with ExitStack() as stack:
        with reporting_file_errors():
            stack.enter_context(housekeeping.in_use())
        cluster = _Cluster(address, stack)
        waiting: list[Callable[[], Result]] = []
        for start in starts:
            try:
                state = start()
                if not isinstance(state.plan.source, ModelSource):  # It has no long work to hand out.
                    waiting.append(partial(runner.finish, state))
                    continue
                with runner.attaching_the_result(state):
                    task = None if state.cache.holds("received", _key(state), Received) else cluster.submit(state)
                waiting.append(partial(_finish, cluster, state, task))
            except Exception as error:
                waiting.append(partial(_raise, error))
        while waiting:  # Popping drops the reference to each task, so that Ray can free its result.
            yield waiting.pop(0)


def _raise(error: Exception) -> Result:
    raise error


def _key(state: State) -> list[object]:
    """Return all that a worker's outputs depend on."""
    plan, recipe = state.plan, state.plan.recipe
    skipped = [stage.name for stage in COMPUTING if stage.name in plan.skipped]
    dataset = plan.sample.dataset.name if plan.sample else None  # The outputs hold this name as text.
    return [
        skipped,
        dataset,
        plan.source,
        plan.sample,
        plan.calibration,
        recipe.device,
        recipe.evaluate.precision,
        recipe.export,
    ]


def _finish(cluster: _Cluster, state: State, task: Any) -> Result:
    """Take a worker's outputs from the cache or wait for them, and run the remaining stages on this machine."""

    def receive(work: Path) -> Received:
        log.info("waiting for %s ...", state.plan.source.name)
        return shipping.unpack_outputs(work, cluster.wait(task or cluster.submit(state)))

    with runner.attaching_the_result(state):
        received = state.cache.step("received", _key(state), Received, receive)
    return runner.finish(shipping.with_received(state, received))


class _Cluster:
    """This connects to Ray only when a model needs it, so a fully cached catalogue never starts Ray."""

    def __init__(self, address: str, stack: ExitStack) -> None:
        self._address, self._stack = address, stack
        self._ray: Any = None
        self._connection_error: HubshipError | None = None
        self._photos: dict[str, list[Any]] = {}  # Ray's references to each sample's parcels, which models share

    def submit(self, state: State) -> Any:
        """Start the computing stages of one release on a worker, and return Ray's reference to their outputs."""
        ray, plan = self._connect(), state.plan
        photos = {}
        for name, sample in {"sample": plan.sample, "calibration": plan.calibration}.items():
            if sample:
                if (key := state.cache.key(sample)) not in self._photos:
                    self._photos[key] = list(map(ray.put, shipping.pack_photos(sample)))
                photos[name] = self._photos[key]
        read_token = os.environ.get(credentials.READ_TOKEN)  # The token that writes never leaves this machine.
        order = worker.Order(plan, state.cache.refresh, photos, code_hash(), read_token)
        # Each model gets its own process, which returns all its memory when it ends.
        task = ray.remote(max_calls=1, max_retries=RETRIES)(worker.compute)
        return task.options(name=plan.source.name, **needs(ray.nodes(), plan.recipe.device)).remote(order)

    def wait(self, task: Any) -> shipping.Shipment:
        """Return a task's shipment once it is ready, or raise the task's error."""
        ray = self._connect()
        try:
            outcome: shipping.Shipment | HubshipError = ray.get(task)
        except ray.exceptions.RayError as error:
            last_line = credentials.redact(str(error)).strip().splitlines()[-1]
            raise ServiceError(
                f"The Ray task failed: {last_line[:400]}",
                "Check the workers' memory, and that each has the same hubship installed. Then run the command again.",
            ) from None
        if isinstance(outcome, HubshipError):
            raise outcome
        return outcome

    def _connect(self) -> Any:
        """Return the connected `ray` module. After one failure to connect, later calls fail at once."""
        if self._connection_error:
            raise type(self._connection_error)(self._connection_error.cause, self._connection_error.remedy)
        try:
            self._ray = self._ray or self._stack.enter_context(_connected(self._address))
        except HubshipError as error:
            self._connection_error = error
            raise
        return self._ray


def needs(nodes: Sequence[dict[str, Any]], device: str) -> dict[str, Any]:
    """Return the Ray options that reserve resources for one model.

    Each model gets a GPU if the cluster has any and `device` allows it. Otherwise two models share a machine, so that
    one computes while the other loads.
    """
    live_nodes = [node["Resources"] for node in nodes if node["Alive"]]
    gpu_nodes = [node for node in live_nodes if node.get("GPU") and device != "cpu"]
    if device.startswith("cuda") and not gpu_nodes:
        raise InputError("The Ray cluster has no GPU.", "Start a GPU worker, or use --device auto.")
    cores = int(min((node["CPU"] for node in gpu_nodes or live_nodes if node.get("CPU")), default=1))
    # Ray would give a task fewer threads than a serial run has, and the checks' figures would round differently.
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(cores), "OMP_WAIT_POLICY": "PASSIVE"}
    share = {"num_gpus": 1, "num_cpus": 0} if gpu_nodes else {"num_cpus": max(1, cores // 2)}
    return share | {"runtime_env": {"env_vars": threads}}


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address`, and disconnect afterwards."""
    if address == "local":  # A cluster runs anyone's code, so this one listens on the loopback interface only.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    import ray

    if ray.is_initialized():  # The calling program made this connection, so it stays open.
        yield ray
        return
    try:
        if (url := urlsplit("//" + address.removeprefix("ray://"))).port:  # Fail fast: Ray would retry for minutes.
            socket.create_connection((url.hostname, url.port), timeout=15).close()
        # A new cluster's dashboard process queries the clouds' metadata addresses, whatever its settings say.
        with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
            ray.init(address, logging_level="ERROR")
    except (OSError, ValueError, RuntimeError) as error:
        raise ServiceError(
            f"Cannot use Ray at {address}: {str(error)[:300]}", "Give the address that `ray start` printed, or local."
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()

"""Runs in processes that can be killed, and that start quickly because their libraries are already imported."""

import multiprocessing
import os
import resource
import sys

from huggingface_hub import constants

import pipeline

_CONTEXT = multiprocessing.get_context("forkserver")
_STAGES = ["pipeline.stages.runner", "pipeline.models.conversion", "pipeline.checks.suite"]
_HEAVY = ["pipeline.evaluation.report", "pipeline.release.plot", "transformers.models.swin.modeling_swin"]
_CONTEXT.set_forkserver_preload(["tests.support.micro", "tests.support.children", *_STAGES, *_HEAVY])


def start(name, home, max_file_size=None, **options):
    """`home` holds both caches."""
    process = _CONTEXT.Process(target=_run, args=(name, home, dict(os.environ), max_file_size, options))
    process.start()
    return process


def status(*args, **options):
    process = start(*args, **options)
    process.join()
    return process.exitcode


def _run(name, home, environment, max_file_size, options):
    from tests.support import micro  # noqa: F401

    os.environ.clear()
    os.environ |= environment | {"PIPELINE_CACHE": str(home / "cache")}
    constants.HF_HUB_CACHE = str(home / "hub")
    if max_file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    try:
        pipeline.run(name, **options)
    except pipeline.HubshipError as error:
        sys.exit(error.status)

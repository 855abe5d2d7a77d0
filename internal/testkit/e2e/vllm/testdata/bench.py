"""Runs the `vllm` command, with its output in a log."""

import importlib
import os
import sys

import datasets
import forks
from huggingface_hub import constants
from vllm.entrypoints.cli.main import main

# Else it asks "datasets-server." + the endpoint's host, which is not loopback.
datasets.config.USE_PARQUET_EXPORT = False

# All but the first only save each run some time.
for module in "cpu", "vllm.benchmarks.throughput", "vllm.v1.worker.cpu_worker", "vllm.model_executor.models.llama":
    importlib.import_module(module)


def run(args, log):
    with open(log, "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = ["vllm", *args]
    main()
    return {"cache": constants.HF_HUB_CACHE}


forks.serve(run)

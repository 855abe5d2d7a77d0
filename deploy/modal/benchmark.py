"""Prefetch into a Modal volume on a CPU, and start the GPU only if that worked.

With a linux/amd64 hfcache binary beside this file, and HF_TOKEN in a Modal
secret named "huggingface":

    modal run benchmark.py --model Qwen/Qwen3-8B
"""

import os
import subprocess
from pathlib import Path

import modal

HF_HOME = "/hf"

app = modal.App("hfcache-benchmark")
volume = modal.Volume.from_name("hf-home", create_if_missing=True)
base = modal.Image.debian_slim(python_version="3.12")
cpu_image = base.env({"HF_HOME": HF_HOME}).add_local_file(
    Path(__file__).with_name("hfcache"), "/usr/local/bin/hfcache", copy=True
)
gpu_image = base.pip_install("vllm").env({"HF_HOME": HF_HOME, "HF_HUB_OFFLINE": "1"})


@app.function(
    image=cpu_image,
    volumes={HF_HOME: volume},
    secrets=[modal.Secret.from_name("huggingface")],
    cpu=4,
    timeout=3600,
)
def prefetch(model: str) -> None:
    # hfcache's own directory is on the volume too, so a second run fetches nothing.
    home = os.environ["HF_HOME"]
    subprocess.run(
        ["hfcache", "prefetch", "--hf-home", home, "--load-format=auto", "--", model],
        check=True,
    )
    volume.commit()


@app.function(image=gpu_image, volumes={HF_HOME: volume}, gpu="H100", timeout=3600)
def benchmark(model: str) -> None:
    subprocess.run(["vllm", "bench", "latency", "--model", model], check=True)


@app.local_entrypoint()
def main(model: str = "Qwen/Qwen3-8B") -> None:
    prefetch.remote(model)  # raises unless every file is there and verified
    benchmark.remote(model)

"""Makes the downloads with which an engine starts, by calling its own functions."""

import os
from pathlib import Path
from types import SimpleNamespace

import forks
import torch
from huggingface_hub import constants
from sglang.srt.configs.load_config import LoadConfig as SGLangLoadConfig
from sglang.srt.hf_transformers.mistral_utils import is_mistral_native_checkpoint
from sglang.srt.model_loader.loader import DefaultModelLoader as SGLangLoader
from vllm.config.load import LoadConfig
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.models.adapters import _load_dense_weights
from vllm.transformers_utils import config, repo_utils


def vllm(repo, load_format, draft_folder):
    model = SimpleNamespace(model=repo, revision=repo_utils.resolve_revision(repo), model_weights="")
    if repo_utils.get_non_weight_snapshot_path(repo, model.revision) == repo:
        raise OSError("the tokenizer's snapshot failed, which vLLM passes over")
    config.get_safetensors_params_metadata(repo, revision=model.revision)
    for layer in config.try_get_dense_modules(repo, model.revision) or []:
        _load_dense_weights(torch.nn.Linear(1, 1), layer["folder"], model)  # the generated ones do not fit it
        if not any(Path(constants.HF_HUB_CACHE).glob(f"models--{repo.replace('/', '--')}/snapshots/*/{layer['folder']}/*model.*")):
            raise OSError(f"no weights in {layer['folder']}, which vLLM passes over")
    if draft_folder:
        repo_utils.get_subfolder_path(repo, draft_folder, model.revision)
    get_model_loader(LoadConfig(load_format=load_format)).download_model(model)


def sglang(repo, load_format, _):
    if load_format == "auto" and is_mistral_native_checkpoint(repo, None):
        load_format = "mistral"
    loader = SGLangLoader(SGLangLoadConfig(load_format=load_format))
    _, files, as_safetensors = loader._prepare_weights(repo, None, fall_back_to_pt=True, verify_checksum=False)
    if as_safetensors and not files[0].endswith(".safetensors"):
        raise ValueError(f"{files[0]} would be opened as safetensors")


def download(engine, repo, load_format, draft_folder, cache, offline):
    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = cache, offline
    os.environ.update(HF_HUB_CACHE=cache, HF_HUB_OFFLINE=str(int(offline)))
    {"vllm": vllm, "sglang": sglang}[engine](repo, load_format, draft_folder)


forks.serve(download)

"""Lets PyPI's CUDA wheel of vLLM run on a CPU, with plain torch for its compiled kernels.

No config, tokenizer, download or loader code is replaced. Sampling is greedy, and a
draft model is configured and downloaded but not run: this runner cannot speculate.
"""

import torch
import vllm.triton_utils
from vllm import _cpu_ops
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.custom_op import CustomOp
from vllm.model_executor.model_loader import get_model_loader
from vllm.platforms.cpu import CpuPlatform


def kernel(function):
    setattr(_cpu_ops, function.__name__, function)


def spans(requests, starts):
    """Yield each request's place in the batch, its row in the state, and its tokens' range."""
    for at, row in enumerate(requests.tolist()):
        yield at, row, int(starts[at]), int(starts[at + 1])


@kernel
def gather_block_table_cpu(table, out, requests, counts, _):
    for at, row in enumerate(requests.tolist()):
        out[at, : counts[row]] = table[row, : counts[row]]


@kernel
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for _, row, start, end in spans(requests, starts) if enabled else ():
        own = positions[start:end]
        slots[start:end] = table[row, own // block_size] * block_size + own % block_size


@kernel
def prepare_prefill_inputs_cpu(ids, _, requests, starts, tokens, prompt_lengths, computed):
    for _, row, start, end in spans(requests, starts):
        if computed[row] < prompt_lengths[row]:
            ids[start:end] = tokens[row, computed[row] : computed[row] + end - start]


@kernel
def prepare_pos_seq_lens_cpu(requests, starts, computed, positions, lengths):
    lengths.zero_()
    for at, row, start, end in spans(requests, starts):
        lengths[at] = computed[row] + end - start
        positions[start:end] = computed[row] + torch.arange(end - start)


@kernel
def combine_sampled_and_draft_tokens_cpu(ids, requests, last, starts, lengths, prompt_lengths, *_):
    for at, row, _, end in spans(requests, starts):
        if lengths[at] > prompt_lengths[row]:
            ids[end - 1] = last.view(-1)[row]
    return starts[1 : len(requests) + 1].long() - 1


@kernel
def post_update_cpu(requests, computed, last, _, sampled, counts, rejected, starts, tokens, totals):
    for at, row in enumerate(requests.tolist()):
        if row < 0:
            continue
        if counts[at]:
            last[row] = tokens[row, totals[row]] = int(sampled[at, 0])
            totals[row] += 1
        computed[row] += (0 if starts is None else starts[at + 1] - starts[at]) - rejected[at]


@kernel
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return torch.empty(0)


@kernel
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    used, block_size = slots >= 0, key_cache.shape[2]
    for cache, new in (key_cache, keys), (value_cache, values):
        cache[slots[used] // block_size, :, slots[used] % block_size] = new[: len(slots)][used]


@kernel
def cpu_attention_with_kv_cache(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, causal, block_table, **_):
    for at, length, start, end in spans(seq_lens, query_start_loc):
        if start == end:
            continue
        blocks = block_table[at, : -(-length // key_cache.shape[2])].long()
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        mask = torch.ones(end - start, length, dtype=torch.bool).tril(length - end + start) if causal else None
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, mask, scale=scale, enable_gqa=True
        ).transpose(0, 1)


def nothing(*_):
    pass


def check_as_with_triton(config, check=CpuPlatform.check_and_update_config):
    had, vllm.triton_utils.HAS_TRITON = vllm.triton_utils.HAS_TRITON, True
    try:
        check(config)
    finally:
        vllm.triton_utils.HAS_TRITON = had


def only_download_draft(self, *args, create=EngineArgs.create_speculative_config, **kwargs):
    if speculation := create(self, *args, **kwargs):
        loader = get_model_loader(speculation.draft_load_config or self.create_load_config())
        loader.download_model(speculation.draft_model_config)


_cpu_ops.cpu_topp_sampling = _cpu_ops.cpu_topk_sampling = _cpu_ops.cpu_topk_topp_sampling = nothing
torch.ops._C.init_cpu_memory_env = nothing
CustomOp.enabled = staticmethod(lambda: False)
CpuPlatform.uses_standalone_cpu_model_runner = staticmethod(lambda: True)
CpuPlatform.check_and_update_config = staticmethod(check_as_with_triton)
EngineArgs.create_speculative_config = only_download_draft

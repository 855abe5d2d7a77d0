# The runners of PyTorch's vLLM benchmark. To describe other runners, copy this
# file and pass it as --runner-config.

# The runners that can take a model, by its tensor-parallel size.
runners_by_tensor_parallel_size:
  1:
    - mt-l-x86iamx-22-225-h100
    - linux.rocm.gpu.gfx942.1
    - linux.24xl.spr-metal
    - linux.24xl.gnr
    - linux.arm64.m8g.4xlarge
    - linux.dgx.b200
    - linux.hpu.gaudi3.8
  2:
    - mt-l-x86iamx-88-900-h100-4
    - linux.rocm.gpu.gfx942.2
    - linux.24xl.gnr
    - linux.hpu.gaudi3.8
    - linux.dgx.b200.8
  4:
    - mt-l-x86iamx-88-900-h100-4
    - linux.rocm.gpu.gfx942.4
    - linux.hpu.gaudi3.8
    - linux.dgx.b200.8
  8:
    - mt-l-bx86iamx-176-1800-h100-8
    - linux.rocm.gpu.gfx942.8
    - linux.dgx.b200.8
    - linux.hpu.gaudi3.8

# The folder of configs that each runner runs.
platform_by_runner:
  linux.arm64.m8g.4xlarge: arm64-cpu
  linux.24xl.gnr: cpu
  linux.24xl.spr-metal: cpu
  linux.dgx.b200: cuda
  linux.dgx.b200.8: cuda
  mt-l-bx86iamx-176-1800-h100-8: cuda
  mt-l-x86iamx-22-225-h100: cuda
  mt-l-x86iamx-88-900-h100-4: cuda
  mt-l-x86iavx512-11-125-a100: cuda
  linux.hpu.gaudi3.8: hpu
  linux.rocm.gpu.gfx942.1: rocm
  linux.rocm.gpu.gfx942.2: rocm
  linux.rocm.gpu.gfx942.4: rocm
  linux.rocm.gpu.gfx942.8: rocm

# Parts of the labels of runners that a model stays off.
skipped_runners_by_model:
  deepseek-ai/deepseek-r1: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8]
  deepseek-ai/deepseek-v3.1: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8]
  deepseek-ai/deepseek-v3.2: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8]
  google/gemma-3-27b-it: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8, linux.rocm.gpu.gfx942]
  google/gemma-3-4b-it: [linux.dgx.b200, linux.hpu.gaudi3.8, linux.rocm.gpu.gfx942]
  meta-llama/llama-3.1-8b-instruct: [linux.24xl.spr-metal]
  meta-llama/llama-4-maverick-17b-128e-instruct-fp8: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8, linux.rocm.gpu.gfx942]
  meta-llama/llama-4-scout-17b-16e-instruct: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8, linux.rocm.gpu.gfx942]
  meta-llama/meta-llama-3.1-70b-instruct: [linux.24xl.gnr, linux.dgx.b200, linux.rocm.gpu.gfx942]
  meta-llama/meta-llama-3.1-8b-instruct: [linux.dgx.b200]
  mistralai/mixtral-8x7b-instruct-v0.1: [linux.dgx.b200]
  openai/gpt-oss-120b: [a100, linux.24xl.gnr, linux.hpu.gaudi3.8]
  openai/gpt-oss-20b: [a100, linux.24xl.gnr, linux.hpu.gaudi3.8]
  qwen/qwen3-30b-a3b: [a100, h100, linux.24xl.gnr, linux.hpu.gaudi3.8, linux.rocm.gpu.gfx942]
  qwen/qwen3-8b: [linux.dgx.b200, linux.hpu.gaudi3.8]

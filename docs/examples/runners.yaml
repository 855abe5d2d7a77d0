runners_by_tensor_parallel_size:
  1: [gpu-small, cpu-large]
  4: [gpu-large]
platform_by_runner:
  gpu-small: cuda
  gpu-large: cuda
  cpu-large: cpu
skipped_runners_by_model:
  Qwen/Qwen3-32B: [small]

// Package vllm lets real vLLM, on a CPU, and SGLang's download code judge what
// prefetch selects. It holds only tests, behind the build tag vllm: see `make test-vllm`.
package vllm

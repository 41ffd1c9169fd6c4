"""Names the kind of work that an operator does."""

import functools
import re

# The first that matches names an operator. One that matches none goes by its own name.
FAMILIES = [
    (family, re.compile(pattern, re.IGNORECASE))
    for family, pattern in (
        ("communication", r"nccl|c10d|gloo|param_comms"),
        ("convolution", r"conv(?!ert)"),
        ("attention", r"attention|flash"),
        ("recurrent layers", r"lstm|gru|rnn"),
        ("matrix products", r"::(add|b|badd|addb)?m[mv]$|matmul|linear$|einsum"),
        ("normalisation", r"_norm$|_norm_"),
        ("pooling", r"pool"),
        ("embeddings", r"embedding"),
        ("losses and softmax", r"loss|softmax|cross_entropy"),
        ("compiled code", r"Compiled|triton"),
        ("dropout", r"dropout|bernoulli"),
        ("activations", r"elu\d?_?$|silu|sigmoid|tanh|swish|mish|softplus|threshold"),
        ("elementwise arithmetic", r"::(add|r?sub|mul|div|neg|pow|r?sqrt|exp|log|abs|clamp)_?$"),
        ("indexing", r"index|gather|scatter|::(select|slice|take|masked_\w+)$"),
        ("copies", r"::(copy_|clone|cat|stack|contiguous|(_?to)(_copy)?|fill_|zero_|reshape)$"),
        ("gradient accumulation", r"AccumulateGrad"),
    )
]


@functools.cache
def name_family(operator: str) -> str:
    own = re.sub(r"(_backward|Backward\d*)$", "", operator.rpartition(":")[2].strip("_ "))
    return next((family for family, pattern in FAMILIES if pattern.search(operator)), own)

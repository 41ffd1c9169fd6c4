"""Hides each unknown word of an error, a warning or a repr, since any value may be in one."""

from __future__ import annotations

import re

from .known import MASK, is_known, is_number

_WORD = re.compile(r"""[^\s,;:=()\[\]{}<>'"`]+""")
_RUN_OF_MASKS = re.compile(r"\*\*\*(?:[\s,;:=]*\*\*\*)+")

# What the analysis reads, and the warnings of torch's native code that explain a slow line.
_SENTENCES = """
    CUDA out of memory. Tried to allocate bytes KiB MiB GiB TiB PiB. DefaultCPUAllocator: can't
    allocate memory: you tried; not enough; std::bad_alloc CUBLAS_STATUS_ALLOC_FAILED
    CUDNN_STATUS_ALLOC_FAILED. DataLoader worker (pid) is killed by signal, exited unexpectedly.
    error: unrecognized arguments, invalid choice, permission denied, no such file or directory.
    Creating a tensor from a list of numpy.ndarrays is extremely slow. Please consider converting
    the list to a single numpy.ndarray with numpy.array() before converting to a tensor.
    To copy construct from a tensor, it is recommended to use sourceTensor.detach().clone() or
    sourceTensor.clone().detach().requires_grad_(True), rather than torch.tensor(sourceTensor).
    RNN module weights are not part of single contiguous chunk of memory. This means they need to
    be compacted at every call, possibly greatly increasing memory usage. To compact weights again
    call flatten_parameters(). There is a performance drop because we have not yet implemented the
    batching rule for. The operator is not currently supported on the MPS backend and will fall
    back to run on the CPU. This may have performance implications. Grad strides do not match
    bucket view strides. This is not an error, but may impair performance.
"""


def hide_message(text: str, known: str = "") -> str:
    """`known` is more text whose words are harmless, such as the message's template."""
    words = {word.strip(".").lower() for word in _WORD.findall(f"{_SENTENCES} {known}")}

    def hide(found: re.Match[str]) -> str:
        word = found[0].rstrip(".")
        is_kept = not word or word.lower() in words or is_known(word) or is_number(word)
        return found[0] if is_kept else MASK

    return _RUN_OF_MASKS.sub(MASK, _WORD.sub(hide, text))


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {hide_message(str(error))}"

"""The words and numbers that a run folder may hold, wherever they come from."""

from __future__ import annotations

import re

MASK = "***"

_WORDS = """
    cpu cuda gpu mps xpu hip meta tpu auto nccl gloo mpi c10d static ddp fsdp deepspeed localhost
    spawn fork forkserver true false none null yes no on off
    fp8 fp16 bf16 fp32 fp64 tf32 float float16 bfloat16 float32 float64 half double
    int int8 uint8 int32 int64 long bool 16-mixed bf16-mixed 16-true bf16-true 32-true
    highest high medium default reduce-overhead max-autotune inductor eager aot_eager sdpa
    flash_attention_2 adam adamw sgd adagrad rmsprop adafactor adamw_torch adamw_torch_fused
    linear cosine constant relu gelu mean sum min max nearest bilinear bicubic reflect rgb
    max_length longest do_not_pad pt np left right input_ids attention_mask token_type_ids
    labels label text image images pixel_values logits loss val_loss train_loss accuracy lr
    train training val valid validation eval test fit run launch exec epoch epochs step steps
    batch data model optimizer params state_dict weight bias forward backward
    num_workers batch_size pin_memory persistent_workers prefetch_factor shuffle drop_last
    padding group_by_length store_true store_false __main__ utf-8 agg r w a rb wb
"""
WORDS = frozenset(_WORDS.split())

_DEVICE = re.compile(r"(cuda|xpu|mps):\d{1,2}")
_NUMBER = re.compile(r"[-+]?(?=\.?\d)(\d{0,20})(\.\d{0,20})?(e[-+]?\d{1,3})?", re.ASCII | re.I)


def is_known(word: str) -> bool:
    return word.lower() in WORDS or bool(_DEVICE.fullmatch(word))


def is_number(text: str) -> bool:
    """Whether it is a decimal number whose whole part `is_ordinary`."""
    found = _NUMBER.fullmatch(text)
    return found is not None and is_ordinary(int(found[1] or 0))


def is_ordinary(number: int) -> bool:
    """Sizes, rates and intervals are short or round. A long, uneven number may be a PIN."""
    twos = number & -number  # the largest power of two that divides it
    return (
        number < 100_000
        or len(str(number % 10**100).rstrip("0")) <= 3  # such as 1,250,000
        or (twos >= 128 and number // twos < 2048)  # such as a vocabulary of 128256
        or number & (number + 1) == 0  # such as 2**31 - 1
    )

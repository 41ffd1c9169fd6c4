"""How much of its input an operator needs. One that is not listed needs all of it."""

from __future__ import annotations

from typing import Any

# Each value, or each row, of the result comes from the same one of the input.
VIEW, POINTWISE, ROWWISE = "view", "pointwise", "rowwise"
PRODUCT = "product"  # Any value of the result can be had alone, from one row of the first input.
SELECTION, REDUCTION, COPY, BACKWARD, OTHER = "selection", "reduction", "copy", "backward", "other"
KEPT = "kept"  # not an operator: the script still holds the result

_NAMES = {
    VIEW: """view view_as reshape reshape_as flatten unflatten squeeze unsqueeze transpose permute t
        T mT detach data contiguous to type type_as float double half bfloat16 cpu cuda clone""",
    POINTWISE: """add sub rsub mul div truediv neg pow square sqrt rsqrt abs exp log log1p sigmoid
        tanh relu leaky_relu gelu silu elu softplus clamp clamp_min dropout sin cos eq ne lt le gt
        ge maximum minimum lerp masked_fill where""",
    ROWWISE: "softmax log_softmax layer_norm rms_norm normalize logsumexp argmax",
    PRODUCT: """linear matmul mm bmm einsum embedding cdist conv1d conv2d conv3d interpolate one_hot
        _sparse_mm cosine_similarity""",
    SELECTION: """getitem select narrow index_select gather take take_along_dim masked_select
        diagonal diag trace cross_entropy nll_loss""",
    REDUCTION: "sum mean norm linalg_norm linalg_vector_norm",
    COPY: "copy set",
    BACKWARD: "backward grad",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_DEFAULT_IGNORE_INDEX = -100


def find_role(name: str, args: Any, kwargs: Any, result: Any) -> tuple[str, float, float]:
    """Its role, and the shares of its first input's values and rows that it reads."""
    if (bare := name.strip("_")) in _ROLES:
        name = bare
    elif name.startswith(("__r", "__i")):  # such as `__radd__` and `__iadd__`
        name = bare[1:]
    role = _ROLES.get(name, OTHER)
    if name in ("cross_entropy", "nll_loss"):
        target = args[1] if len(args) > 1 else kwargs["target"]
        share = _share_true(target != kwargs.get("ignore_index", _DEFAULT_IGNORE_INDEX))
        return ROWWISE, share, share
    if role == SELECTION:
        source = args[0]
        if name == "diag" and source.ndim < 2:
            return OTHER, 1.0, 1.0
        selected = min(source.shape) if name == "trace" else result.numel()
        share = min(1.0, selected / source.numel())
        has_rows = source.ndim > 1 and result.shape[-1:] == source.shape[-1:] and "diag" not in name
        return role, share, share if has_rows else 1.0
    if name == "mul" or (name == "masked_fill" and args[2:] == (0,)):
        return role, *_measure_mask(name, args, result)
    return role, 1.0, 1.0


def _measure_mask(name: str, args: Any, result: Any) -> tuple[float, float]:
    """A factor with no gradient, that is zero for whole rows or for a loss's terms, drops those."""
    masks = [x for x in args[:2] if hasattr(x, "requires_grad") and not x.requires_grad and x.ndim]
    if not masks or (len(masks) < 2 and not result.requires_grad):
        return 1.0, 1.0
    mask = min(reversed(masks), key=lambda each: each.numel())
    share = _share_true(mask == 0) if name == "masked_fill" else _share_true(mask != 0)
    is_for_rows = mask.shape[-1] == 1 or result.ndim <= 2
    return (share, share) if is_for_rows and share else (1.0, 1.0)


def _share_true(flags: Any) -> float:
    return float(flags.count_nonzero() / max(1, flags.numel()))

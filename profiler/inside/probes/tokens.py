"""Notes which axis of a batch counts its samples, and the real tokens of some batches of text."""

from __future__ import annotations

import re
from threading import get_ident
from typing import Any

from ..marks.loop import Loop
from ..patches import Function, Patches
from .batches import Text, find_text, measure_lengths

# Layers are watched for these first iterations, which end as the default window is prepared.
_WATCHED_ITERATIONS = 8
_MOST_LENGTHS = 64
# After that a batch is left uncounted rather than let counting take more than this of the run.
_MOST_SHARE = 0.001
_READS_SEQUENCES = re.compile(r"attention|attn|transformer|rnn|lstm|gru|conv1d|mamba", re.I)


class TokenProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._patches: Patches | None = None
        self._iterations = 0
        self._has_embeddings = self._has_bags = self._reads_sequences = False
        self._may_be_time_first = False
        self._is_fetched = False  # whether a loader's batches hold the text
        self._text: Text | None = None
        self._loader_size: int | None = None
        self._layer_size: int | None = None  # the batch size that a sequence layer was given
        self._axis: int | None = 0
        self._due_ns = 0
        self._counts: list[tuple[int, int, int | None]] = []  # iteration, samples, real tokens
        self._lengths: list[tuple[int, list[int]]] = []
        self._written = {"tokens": 0, "lengths": 0}

    def see_model(self, model: Any) -> None:
        nn = self._loop.torch.nn
        members = [vars(module) for module in nn.Module.modules(model)]
        # A language model scores every word that it embeds.
        words, scores = (
            {x[name] for x in members if type(x.get(name)) is int}
            for name in ("num_embeddings", "out_features")
        )
        self._reads_sequences |= any(words & scores)
        for module in nn.Module.modules(model):
            kind = type(module)
            self._has_bags |= issubclass(kind, nn.EmbeddingBag)
            self._has_embeddings |= issubclass(kind, (nn.Embedding, nn.EmbeddingBag))
            self._reads_sequences |= bool(_READS_SEQUENCES.search(kind.__name__))
            self._may_be_time_first |= self._find_batch_axis(module) == 1
            self._may_be_time_first |= issubclass(kind, nn.RNNCellBase)

    def see_batch(self, batch: Any, batch_size: int | None) -> None:
        self._loader_size = batch_size
        if self._has_embeddings and self._loop.clock.now() >= self._due_ns:
            self._text = find_text(self._loop.torch, batch, self._has_bags)
            self._is_fetched |= self._text is not None

    def see_arguments(self, arguments: Any) -> None:
        """Without a loader, or where the loop tokenizes, only a model's call shows the text."""
        if self._has_embeddings and self._text is None and not self._is_fetched:
            self._text = find_text(self._loop.torch, arguments, self._has_bags)

    def end_iteration(self, iteration: int, shape: Any, is_compiled: bool) -> None:
        clock = self._loop.clock
        self._iterations += 1
        text, self._text = self._text, None
        axis = self._choose_axis(shape if text is None or text.ids is None else text.ids.shape)
        if axis != self._axis:
            self._axis = axis
            clock.journal.note("fact", name="batch_axis", value=axis)
        if text is not None and axis is not None:
            started_ns = clock.now()
            self._count(iteration, text, axis)
            if self._iterations > _WATCHED_ITERATIONS:
                self._due_ns = started_ns + int((clock.now() - started_ns) / _MOST_SHARE)
        lacks_text = self._has_embeddings and not self._is_fetched
        # Compiled code is guarded on what modules look like.
        if (
            is_compiled
            or self._iterations > _WATCHED_ITERATIONS
            or not (lacks_text or axis is None)
        ):
            self.stop_watching()
        elif self._iterations == 1:
            self._patches = Patches()
            self._loop.patches.on_restore(self._patches.restore)
            self._patches.wrap("torch.nn.modules.module:Module._call_impl", self._wrap_call)

    def stop_watching(self) -> None:
        if self._patches is not None:
            self._patches.restore()
            self._patches = None

    def write(self) -> None:
        """Each note holds the rows that are new."""
        for name, rows in (("tokens", self._counts[:]), ("lengths", self._lengths[:])):
            if new := rows[self._written[name] :]:
                self._written[name] = len(rows)
                self._loop.clock.journal.note("fact", name=name, value=new)

    def _choose_axis(self, shape: Any) -> int | None:
        """None while the model may take its input time first, and nothing has shown if it does."""
        if not shape or len(shape) < 2 or shape[0] == shape[1] == self._loader_size:
            return self._axis or 0
        for size in (self._loader_size, self._layer_size):
            if size in shape[:2] and shape[0] != shape[1]:
                self._may_be_time_first = False
                return int(shape[1] == size)
        if self._layer_size is not None:
            self._may_be_time_first = False
        return None if self._may_be_time_first else self._axis or 0

    def _count(self, iteration: int, text: Text, axis: int) -> None:
        if text.ids is None:
            self._counts.append((iteration, text.samples or 0, text.tokens))
            return
        samples, width = text.ids.shape[axis], text.ids.shape[1 - axis]
        lengths = measure_lengths(text, axis)
        is_padded = lengths is not None and sum(lengths) < samples * width
        if not (text.is_certain or self._reads_sequences or is_padded):
            return
        unread = samples * width if text.mask is None else None
        self._counts.append((iteration, samples, unread if lengths is None else sum(lengths)))
        if lengths is not None and len(self._lengths) < _MOST_LENGTHS:
            if len(self._lengths) < 2:  # The first batch is fetched before the model is seen.
                value = {"has_mask": text.mask is not None, "is_fetched": self._is_fetched}
                self._loop.clock.journal.note("fact", name="text", value=value)
            self._lengths.append((width, lengths))

    def _find_batch_axis(self, module: Any) -> int | None:
        """Of the input of one of torch's layers for sequences."""
        nn, kind = self._loop.torch.nn, type(module)
        if issubclass(kind, (nn.RNNBase, nn.MultiheadAttention)):
            return 0 if vars(module).get("batch_first") else 1
        return 0 if issubclass(kind, nn.RNNCellBase) else None

    def _see_call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        torch = self._loop.torch
        self.see_arguments(args if args else kwargs)
        axis = self._find_batch_axis(module) if self._layer_size is None else None
        first: Any = args[0] if args else kwargs.get("query", kwargs.get("input"))
        if axis is not None and type(first) is torch.nn.utils.rnn.PackedSequence:
            self._layer_size = int(first.batch_sizes[0])
        elif axis is not None and type(first) is torch.Tensor and not first.is_nested:
            self._layer_size = first.shape[axis] if first.ndim > axis + 1 else 1

    def _wrap_call(self, original: Function) -> Function:
        loop = self._loop
        see = Patches(lambda _: self.stop_watching()).guard(self._see_call)

        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_ours = not loop.is_compiling() and loop.clock.thread == get_ident()
            if is_ours and loop.torch.is_grad_enabled():
                see(module, args, kwargs)
            return original(module, *args, **kwargs)

        return wrapper

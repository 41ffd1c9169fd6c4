"""Records where each marked call was made from, so that a sampled stack can find its phase."""

from __future__ import annotations

from . import frames
from .clock import Clock
from .protocol import CALL


def code_with_stack(clock: Clock, site: int) -> int:
    """The code of `site` as reached by the present stack."""
    caller = frames.outside_caller()
    key = (site, *[(id(frame.f_code), frame.f_lasti) for frame in frames.walk(caller)])
    code = clock.sites.get(key)
    if code is not None:
        return code
    if not clock.has_room:
        return site
    return clock.site(key, CALL, origin=site, stack=frames.stack_of(caller))

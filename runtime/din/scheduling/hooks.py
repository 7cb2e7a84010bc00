"""Where modules plug into the batcher."""

from collections.abc import Callable

from din.scheduling.replica import Holding
from din.scheduling.request import Request
from din.scheduling.step import Step


class Hook[**P](list[Callable[P, None]]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self:
            listener(*args, **kwargs)


class Hooks:
    def __init__(self) -> None:
        self.scheduling = Hook[[]]()  # before steps are chosen, which follows every event
        self.routed = Hook[[Request]]()  # before its first step on a route; a listener may add a hold
        self.launching = Hook[[Step]]()  # before it is encoded
        self.leaving = Hook[[Request, Holding]]()  # before the pages are given back
        self.overflowed = Hook[[Request]]()  # its logits were not finite
        self.abandoned = Hook[[]]()  # the epoch has risen; routes may be about to change

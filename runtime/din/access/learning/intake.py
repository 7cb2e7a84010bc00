"""Where learning meets requests. Nothing here waits for the disk, or fails a request."""

import asyncio
import logging
import random
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from din.access.bodies import ChatBody, Conversation
from din.access.cascade import via
from din.access.cascade.chunks import Answer
from din.access.cascade.listener import Listener
from din.access.errors import ApiError
from din.access.exchange import Exchange
from din.access.keys import Caller
from din.access.learning.case import Case, as_asked
from din.access.learning.learning import Learning
from din.access.learning.pupil import Pupil
from din.access.learning.records import explain
from din.access.messages import Json
from din.access.preparing import Body
from din.access.replies import reply_id
from din.spec.learning import LearningSettings

# Of one tenant. Past that, a slow disk loses examples and does not fill the memory.
MOST_UNWRITTEN = 64
# What is so many times too long by the larger model's count, which may include reasoning, is not read.
FAR_LONGER = 16
# After a start, requests wait so long for their adapters to be read.
LOADING_SECONDS = 5


log = logging.getLogger(__name__)


class Intake:
    def __init__(self, learning: Learning, pupil: Pupil, settings: LearningSettings) -> None:
        self._learning, self._pupil, self._settings = learning, pupil, settings
        self._writes: set[asyncio.Task[None]] = set()
        self._unwritten: Counter[str] = Counter()
        self._failure = ""

    async def attend(self, exchange: Exchange, body: Body) -> Listener:
        """Gives the request its tenant's adapter. It is listened to if it may be stored."""
        visit, learning = exchange.visit, self._learning
        if exchange.header(via.HEADER):  # another cascade's one key stands for all of its tenants
            return Listener()
        if not learning.adapters_loaded.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(learning.adapters_loaded.wait(), LOADING_SECONDS)
            learning.adapters_loaded.set()  # or a volume that hangs would hold up every request
        if not learning.archive:
            return Listener()
        if (tenant := learning.archive.find(visit.caller.name)) and not tenant.is_of(visit.caller):
            return Listener()
        self._pupil.assign(visit)
        if body.store is False or (tenant and tenant.problem) or not _is_one_prompt(body):
            return Listener()
        hear = partial(self._offer, visit.caller, reply_id(body, visit), body)
        return Listener(hear, spot_check=random.random() < self._settings.spot_checks)

    def _offer(self, caller: Caller, id: str, body: Body, answer: Answer) -> None:
        theirs = answer.usage.prompt_tokens + answer.usage.completion_tokens // body.n
        if theirs > FAR_LONGER * self._settings.max_tokens:
            self._count("too_long")
        elif self._unwritten[caller.name] >= MOST_UNWRITTEN:
            self._count("lost")
        else:
            self._unwritten[caller.name] += 1
            self._writes.add(task := asyncio.create_task(self._write(caller, id, body, answer)))
            task.add_done_callback(self._writes.discard)

    async def finish(self) -> None:
        await asyncio.gather(*self._writes)

    async def _write(self, caller: Caller, id: str, body: Body, answer: Answer) -> None:
        try:
            tenant = (await self._learning.opened()).get(caller.name)
            async with tenant.lock:
                # A stream's correction may have come before its end.
                if tenant.problem or not tenant.is_of(caller) or id in tenant.cases.index:
                    self._count("lost")
                elif case := await asyncio.to_thread(_case, id, body, answer):
                    await self._learning.keep(tenant, caller, case)
                    self._count("stored")
                else:
                    self._count("cut_short")
        except ApiError as refusal:
            self._count("too_long" if refusal.body["error"]["code"] == "too_long" else "unfit")
        except ValueError:
            self._count("unfit")
        except Exception as error:
            self._count("lost")
            if (failure := explain(error)) != self._failure:
                log.warning("an example cannot be stored: %s", failure)
            self._failure = failure
        finally:
            self._unwritten[caller.name] -= 1

    def _count(self, fate: str) -> None:
        self._learning.meters.offered.labels(fate).inc()


def _is_one_prompt(body: Body) -> bool:
    """And one that an example can be made of, token for token."""
    if isinstance(body, ChatBody):
        return body.add_generation_prompt
    is_text = isinstance(body.prompt[0], str) and not body.echo
    return len(body.prompt) == 1 and body.add_special_tokens and is_text


def _case(id: str, body: Body, answer: Answer) -> Case | None:
    """Of the first choice that is whole."""
    whole = (each for each in answer.choices() if each["finish_reason"] in ("stop", "tool_calls"))
    if not (choice := next(whole, None)):
        return None
    asked: Conversation | str = as_asked(body) if isinstance(body, ChatBody) else str(body.prompt[0])
    message: Json = choice.get("message") or {"content": choice["text"]}
    # Reasoning is left out: the small model's template may have no place for it.
    said = {"role": "assistant", "content": message.get("content"), "tool_calls": message.get("tool_calls")}
    now = time.time()
    return Case.model_validate(
        {"id": id, "asked": asked, "answer": said, "source": "model-labelled", "created": now, "changed": now}
    )

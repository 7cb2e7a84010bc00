import asyncio

import grpc

from din.scheduling.service import SchedulerService
from din.spec.scheduling import SchedulerSettings
from din.transport.channels import listen
from din.transport.identity import Seeded
from din_operator import listener
from din_operator.cache import FamilyKey
from din_operator.names import scheduler_labels

KEY = FamilyKey("default", "chat")
POD = {"metadata": {"name": "s", "labels": scheduler_labels("chat", "1")}, "status": {"podIP": "127.0.0.1"}}


def test_it_has_a_schedulers_word_at_once_reports_news_and_forgets_one_that_stops(monkeypatch):
    source = Seeded(b"the network", "")
    identity, strange = source.current(), Seeded(b"another", "").current()

    async def story():
        service, server, news = (
            SchedulerService("org/model", SchedulerSettings()),
            grpc.aio.server(),
            asyncio.Queue(),
        )
        service.add_to(server)
        monkeypatch.setattr(listener, "SCHEDULER_PORT", listen(server, "127.0.0.1", 0, source))
        await server.start()
        ears = listener.Listener(news.put_nowait)

        assert await ears.words(KEY, [POD], None) == {}
        assert (await ears.words(KEY, [POD], identity))["s"].description.model_error is None
        assert await news.get() == KEY
        service.cannot_open("the Hub is down")
        await news.get()
        assert (await ears.words(KEY, [POD], identity))["s"].description.model_error == "the Hub is down"

        late = listener.Listener(lambda _: None)
        assert await late.words(KEY, [POD], strange) == {}
        while not await late.words(KEY, [POD], identity):  # its next try has the new one
            await asyncio.sleep(0.05)

        await server.stop(None)
        await news.get()
        assert await ears.words(KEY, [POD], identity) == {}

    asyncio.run(asyncio.wait_for(story(), 30))

"""Puts learning's parts together for a scheduler."""

import asyncio
from contextlib import suppress

from din.access.api import Api
from din.access.cascade.cascade import Cascade
from din.access.keys import Keyring
from din.access.learning.intake import Intake
from din.access.learning.learning import Learning
from din.access.learning.routes import Routes
from din.access.learning.small_model import SmallModel
from din.access.served import ServedModel
from din.scheduling.network import Network
from din.scheduling.tuning.course import Recipe
from din.spec.learning import LearningSettings
from din.state.storage import Storage

PARTING_SECONDS = 5


class CascadeLearning:
    def __init__(self, settings: LearningSettings | None, storage: Storage, api: Api, keys: Keyring) -> None:
        self.learning = Learning(settings, storage)
        self._intake: Intake | None = None
        self._task: asyncio.Task[None] | None = None
        Routes(self.learning, api, keys)

    def start(self, network: Network, model: ServedModel, cascade: Cascade | None) -> None:
        pupil = None
        if (settings := self.learning.settings) and cascade:
            recipe = Recipe(**settings.model_dump(include={"epochs", "learning_rate"}, exclude_none=True))
            pupil = SmallModel(network, model.tokenizer.stop_tokens, cascade.larger.settings, recipe)
            self._intake = Intake(self.learning, pupil, settings)
            cascade.attendant = self._intake.attend
        self._task = asyncio.create_task(self.learning.run(model, pupil))

    async def stop(self) -> None:
        """The last examples are written. A round is left to be resumed."""
        if self._intake:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._intake.finish(), PARTING_SECONDS)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=PARTING_SECONDS)

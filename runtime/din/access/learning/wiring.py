"""Puts learning's parts together for a scheduler."""

import asyncio
from contextlib import suppress
from functools import partial

from din.access.api import Api
from din.access.cascade.cascade import Cascade
from din.access.keys import Keyring
from din.access.learning.archive import FOLDER
from din.access.learning.draft import NO_CORRECTIONS, DraftPupil, answer_and_tell, folder_for
from din.access.learning.intake import Intake
from din.access.learning.learning import Learning
from din.access.learning.pupil import Pupil
from din.access.learning.routes import Routes
from din.access.learning.small_model import SmallModel
from din.access.served import ServedModel
from din.scheduling.drafting.keeper import DraftKeeper
from din.scheduling.drafting.school import School
from din.scheduling.modes import Modes
from din.scheduling.tuning.course import Recipe, longest_example
from din.spec.scheduling import SchedulerSettings
from din.state.storage import Storage

PARTING_SECONDS = 5


class LearningService:
    def __init__(self, settings: SchedulerSettings, storage: Storage, api: Api, keys: Keyring) -> None:
        draft = None if settings.cascade else settings.draft
        self.learning = Learning(settings.learning, storage, folder_for(draft) if draft else FOLDER)
        self._api = api
        self._intake: Intake | None = None
        self._task: asyncio.Task[None] | None = None
        Routes(self.learning, api, keys, NO_CORRECTIONS if draft else "")

    def start(
        self,
        modes: Modes,
        model: ServedModel,
        name: str,
        cascade: Cascade | None,
        draft: DraftKeeper | None,
    ) -> None:
        """`name` is the model's."""
        pupil: Pupil | None = None
        if settings := self.learning.settings:
            recipe = Recipe(**settings.model_dump(include={"epochs", "learning_rate"}, exclude_none=True))
            if cascade:
                stop_tokens, judging = model.tokenizer.stop_tokens, cascade.larger.settings
                pupil = SmallModel(modes, stop_tokens, judging, recipe, settings.min_agreement)
                self._intake = Intake(self.learning, pupil, settings)
                cascade.attendant = self._intake.attend
            elif draft:
                network = modes.network
                pupil = DraftPupil(School(draft, network.engine), recipe, longest_example(network.profile))
                self._intake = Intake(self.learning, pupil, settings)
                self._api.answer_instead = partial(answer_and_tell, model, name, self._intake.attend)
        self._task = asyncio.create_task(self.learning.run(model, pupil))

    async def stop(self) -> None:
        """The last examples are written. A round is left to be resumed."""
        if self._intake:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._intake.finish(), PARTING_SECONDS)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=PARTING_SECONDS)

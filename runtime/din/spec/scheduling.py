"""The fields of a network's spec that its scheduler reads. But for `sites`, changing one moves no weight."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from din.spec.autoscaling import Autoscaling
from din.spec.cascade import CascadeSettings
from din.spec.choices import Speculation, Transport
from din.spec.draft import DraftSpec
from din.spec.learning import NEEDS_PUPIL, LearningSettings
from din.spec.resilience import Resilience
from din.spec.schema import keyed_by
from din.spec.sites import LinkSettings, Site
from din.spec.state import StateSettings


class SchedulerSettings(Resilience):
    transport: Transport = Transport.GRPC
    """What carries activations between stages. `collective` is torch.distributed, for NVLink and RDMA."""
    speculation: Speculation = Speculation.NONE
    """`ngram` guesses tokens from the context, and checks several in one trip. The output is the same."""
    draft: DraftSpec | None = None
    """A small model that guesses tokens, of which several are checked in one trip. The output is the same."""
    prefix_cache_tokens: Annotated[StrictInt, Field(ge=0)] | None = None
    """How much KV an executor keeps for later prompts that start alike; 0 for none. By default all that
    fits on a GPU, and on a CPU 32,768 tokens or one context."""
    queue_length: Annotated[StrictInt, Field(ge=1, le=100_000)] = 1024
    """How many requests one API key may have waiting, before it gets a 429. A long prompt counts as several,
    and the bound tightens as other keys wait too."""
    state: StateSettings = StateSettings()
    """The store through which executors share the KV of prefixes."""
    autoscaling: Autoscaling | None = None
    """Follows the traffic, in place of `replicas` and `prefill.replicas`. By default they hold."""
    cascade: CascadeSettings | None = None
    """A larger model, which gets the requests that this one is unsure of. Their prompts leave the network."""
    learning: LearningSettings | None = None
    """Tunes this model, for each API key apart, on what its cascade passed on. With no cascade, it tunes the
    draft on this model's answers. It stores prompts and answers in `storage`, and is off by default.
    `{}` turns it on."""
    sites: list[Site] = Field(default=[], max_length=16, json_schema_extra=keyed_by("name"))
    """Groups of nodes with slow links between them. Nodes that match none are one more site, which is not
    trusted. The scheduler runs at the first trusted site, or else at the first."""
    links: LinkSettings = LinkSettings()
    """What crosses between sites, and how."""

    @model_validator(mode="after")
    def _names_each_site_once(self) -> Self:
        names = [site.name for site in self.sites]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"sites has {twice} more than once")
        return self

    @model_validator(mode="after")
    def _has_a_model_to_learn_from(self) -> Self:
        if self.learning and not (self.cascade or self.draft):
            raise ValueError(NEEDS_PUPIL)
        return self

    @property
    def draft_learning(self) -> LearningSettings | None:
        """If it is the draft that learns."""
        return None if self.cascade else self.learning

    @property
    def scheduler_site(self) -> str:
        """Empty for the unnamed site."""
        return next((site.name for site in self.sites if site.trusted or not self.trusted_sites), "")

    @property
    def trusted_sites(self) -> frozenset[str]:
        """Empty unless the model's ends are private."""
        return frozenset(site.name for site in self.sites if site.trusted)

    def scheduler_json(self) -> str:
        """For `din scheduler --settings`."""
        fields = set(SchedulerSettings.model_fields)
        return self.model_dump_json(include=fields, by_alias=True, exclude_defaults=True)

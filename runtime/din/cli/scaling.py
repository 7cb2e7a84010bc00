"""Which of the executors that `din serve` has planned for are to run."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from din.cli.crew import Crew, Orders
from din.cli.supervisor import Lookout
from din.spec.choices import Role
from din.spec.resources import NetworkSpec

Copies = Mapping[Role, int]  # of each stage. A role that is left out has all that were planned.


def first_copies(spec: NetworkSpec) -> Copies:
    """At least one, so that the weights are fetched and a fault shows at the start."""
    scaling = spec.autoscaling
    return {role: max(1, scaling.range_of(role).min_replicas) for role in spec.roles} if scaling else {}


def chosen(executors: Sequence[Orders], copies: Copies) -> list[Orders]:
    counts: Counter[object] = Counter()
    kept = []
    for orders in executors:
        role, stage = orders[0].role, (orders[0].role, orders[0].layers)
        counts[stage] += 1
        if role not in copies or counts[stage] <= copies[role]:
            kept.append(orders)
    return kept


async def follow_autoscaler(
    lookout: Lookout, crew: Crew, executors: Sequence[Orders], copies: Copies, say: Callable[[str], None]
) -> None:
    """While the scheduler has no opinion on a role, as when it has just started, its copies stay."""
    running = dict(copies)

    def changes(wanted: Copies) -> Copies:
        return {role: wanted[role] for role, count in running.items() if wanted.get(role, count) != count}

    while True:
        seen = await lookout.until(lambda seen: changes(seen.wanted))
        for role, count in changes(seen.wanted).items():
            say(f"Scaling {role} from {running[role]} to {count}")
            running[role] = count
        crew.assign(chosen(executors, running), drain=True)

"""What is wrong with a network that runs, from its scheduler's own account."""

from collections import Counter
from dataclasses import dataclass

from din.doctor.findings import Notes, Unknown, known, ok, problem, some, warning
from din.doctor.links import judge_links
from din.doctor.models import Unusable
from din.spec.choices import Role
from din.spec.sites import LinkStatus
from din.spec.snapshot import Executor, Snapshot

RECENT_SECONDS = 3600
FULL_SHARE = 0.9  # of a KV cache


@dataclass(frozen=True)
class Running:
    answer: Snapshot | Unusable | Unknown

    @property
    def executors(self) -> list[Executor]:
        return [each for stage in self.snapshot.stages for each in stage.replicas]

    @property
    def snapshot(self) -> Snapshot:
        if not isinstance(self.answer, Snapshot):
            raise Unknown("the scheduler gave no status", "See the check of the scheduler.")
        return self.answer


def scheduler(network: Running) -> Notes:
    if isinstance(answer := known(network.answer), Unusable):
        yield problem(answer.why, answer.advice)
    elif answer.state == "standing by":
        yield warning(
            "this scheduler stands by for another", "Use the network's Service, which has the leader."
        )
    elif answer.layer_count is None:
        yield problem(
            answer.problem or "the model is not open", "If this lasts, run `din doctor --model MODEL` there."
        )
    else:
        yield ok(f"it answers, and has opened {answer.model}")


def layers(network: Running) -> Notes:
    snapshot = network.snapshot
    if snapshot.state == "asleep" or snapshot.layer_count is None:
        return
    if snapshot.problem is None:
        yield ok(f"all {snapshot.layer_count} are served")
    elif loading := [each.name for each in network.executors if each.state == "loading"]:
        yield problem(snapshot.problem, f"Wait for {some(loading)} to load, and check again.")
    else:
        gaps = [
            str(each.layers) for each in snapshot.stages if each.role is Role.DECODE and not each.replicas
        ]
        how = f", or run `din executor --layers {gaps[0]}`" if gaps else ""
        yield problem(
            snapshot.problem,
            f"Bring back the machine that held them. Outside Kubernetes, you may also join another{how}.",
        )


def peers(network: Running) -> Notes:
    snapshot = network.snapshot
    failing = [each for each in network.executors if each.state == "breaker open"]
    for each in failing:
        yield problem(
            f"steps fail on {each.name}, on {each.node}",
            "See its log, and that it and the stages beside it can reach one another's ports.",
        )
    recent = [each for each in snapshot.recoveries if snapshot.at - each.at < RECENT_SECONDS]
    for node_id, count in Counter(each.node_id for each in recent).items():
        reason = next(each.reason for each in recent if each.node_id == node_id)
        yield warning(
            f"{node_id} was lost {count} time(s) in the last hour: {reason}",
            "Unless you stopped it, see whether its machine ran out of memory, slept or lost its network.",
        )
    if not (failing or recent):
        yield ok(f"{len(network.executors)} executor(s), and none lost in the last hour")


def links(network: Running) -> Notes:
    yield from judge_links(
        [
            LinkStatus(
                sender=link.sender or "the scheduler",
                receiver=link.receiver or "the scheduler",
                round_trip_ms=2 * link.one_way_ms,
                jitter_ms=link.jitter_ms or 0,
                megabits_per_second=link.megabits_per_second,
                degraded=link.degraded,
            )
            for link in network.snapshot.links
            if link.one_way_ms is not None
        ]
    )
    if network.snapshot.links and all(link.one_way_ms is None for link in network.snapshot.links):
        raise Unknown("no link has been timed yet", "Send a request while no other runs, and check again.")


def memory(network: Running) -> Notes:
    queue = network.snapshot.queue
    full = [each.name for each in network.executors if each.kv_used_tokens > FULL_SHARE * each.kv_tokens]
    advice = "Give the executors more memory, or add replicas."
    if full and queue.waiting:
        yield warning(f"{queue.waiting} request(s) wait, and the KV cache is full on {some(full)}", advice)
    elif queue.preemptions:
        yield warning(f"a full KV cache has made requests start over {queue.preemptions} time(s)", advice)
    elif network.executors:
        yield ok("no request has lacked room in a KV cache")


CHECKS = (scheduler, layers, peers, links, memory)

"""What metrics, the logs' trail and traces add to a decoding step on the scheduler's event loop.

`benchmarks.fleet` has the time of the step itself.
"""

import argparse
import asyncio
import time
import timeit
from functools import partial

from benchmarks.planning import CONFIG, profile_of
from din.bench.figures import print_table
from din.scheduling.engine import Engine
from din.scheduling.following.meter import Meter
from din.scheduling.following.timeline import keep_timelines
from din.scheduling.following.trail import Trail
from din.scheduling.journey import Journey
from din.scheduling.pages import PagePool
from din.scheduling.replica import Holding, Replica
from din.scheduling.request import Need, Request
from din.scheduling.step import Entry, Path, Step
from din.spec.layers import LayerRange
from din.spec.scheduling import SchedulerSettings
from din.transport import din_pb2

ROUNDS, CALLS = 20, 200


async def microseconds(stages: int, sequences: int, is_traced: bool) -> float:
    engine = Engine(profile_of(CONFIG), SchedulerSettings(), executors=None, term=1)
    Meter(engine)
    Trail(engine, tell=lambda *_: None)
    if is_traced:
        keep_timelines(engine)
    replicas = tuple(Replica(f"stage{n}", "", LayerRange(n, n), 96, PagePool(1, 1)) for n in range(stages))
    requests = [Request([1, 2], 3, journey=Journey("id", is_traced=is_traced)) for _ in range(sequences)]
    need = Need(None, [Holding(replica) for replica in replicas], 1, 2)
    step = Step(0, 0, Path(replicas, False), [Entry(request, need, 1, True) for request in requests])
    message, hop_ms = din_pb2.Step(), din_pb2.Result(compute_times_ms=[10] * stages).compute_times_ms

    def listen() -> None:
        engine.on_send(step, message)
        engine.on_result(step, 0.05, hop_ms)
        engine.on_tokens(requests)

    return 1e6 * min(timeit.repeat(listen, timer=time.thread_time, repeat=ROUNDS, number=CALLS)) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=4)
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 8, 64])
    options = parser.parse_args()
    rows = []
    for sequences in options.sequences:
        plain, traced = map(asyncio.run, map(partial(microseconds, options.stages, sequences), (False, True)))
        rows.append(
            [str(sequences), *(f"{each:.2f}" for us in (plain, traced) for each in (us, us / sequences))]
        )
    print_table(["Sequences", "µs a step", "µs a token", "Traced: µs a step", "Traced: µs a token"], rows)


if __name__ == "__main__":
    main()

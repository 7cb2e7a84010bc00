import pytest

from din.spec.resources import RELIEVED_ANNOTATION
from din_operator.kinds import is_terminating, name_of
from tests.operator.world import PROFILE, World, option, uids


@pytest.fixture
def world():
    world = World(schedulers=2)
    world.settle()
    return world


def test_of_two_only_the_leader_is_reached_and_the_network_is_ready(world):
    assert (len(world.schedulers), len(world.reached_by("chat")), world.condition().status) == (2, 1, "True")


def test_the_one_that_stands_by_is_the_one_to_go(world):
    leader = world.reached_by("chat")
    world.edit(schedulers=1)
    world.settle()
    assert world.schedulers == leader


def test_their_account_can_use_one_lease_and_nothing_else(world):
    (role,), (lease,), (account,) = map(world.all, ("Role", "Lease", "ServiceAccount"))
    (rule,) = role["rules"]
    assert (rule["resourceNames"], rule["verbs"]) == ([name_of(lease)], ["get", "update"])
    assert {pod["spec"]["serviceAccountName"] for pod in world.schedulers} == {name_of(account)}
    assert not any(pod["spec"]["automountServiceAccountToken"] for pod in world.executors)


def test_while_the_leader_drains_callers_go_to_its_one_successor_and_executors_reach_both(world):
    (leader,) = world.reached_by("chat")
    (successor,) = (pod for pod in world.schedulers if pod is not leader)
    world.lingers = lambda pod: True
    world.delete(leader)
    world.settle()
    assert world.reached_by("chat") == [successor]
    assert (
        uids(world.reached_by(option(leader, "lease"))) == uids([leader, successor]) == uids(world.schedulers)
    )

    del world.objects["Pod", name_of(leader)]
    world.settle()
    assert (world.reached_by("chat"), len(world.schedulers)) == ([successor], 2)
    assert not world.objects["Service", "chat"]["spec"]["publishNotReadyAddresses"]


def relieved(world):
    notes = (lease["metadata"].get("annotations", {}) for lease in world.all("Lease"))
    return [each[RELIEVED_ANNOTATION] for each in notes if RELIEVED_ANNOTATION in each]


@pytest.fixture
def leaving():
    """The only scheduler is asked to stop, and its successor does not start."""
    world = World()
    world.settle()
    world.lingers, world.starts = lambda pod: True, lambda pod: False
    (leader,) = world.schedulers
    world.delete(leader)
    world.settle()
    (successor,) = (pod for pod in world.schedulers if pod is not leader)
    return world, leader, successor


def test_a_leader_is_relieved_only_when_callers_reach_its_successor(leaving):
    world, leader, successor = leaving
    world.wait(60)
    world.settle()
    assert relieved(world) == []
    world.starts = lambda pod: True
    world.settle()
    assert (relieved(world), world.reached_by("chat")) == ([name_of(leader)], [successor])


@pytest.mark.parametrize("evicted", [False, True])
def test_a_leader_whose_room_its_successor_needs_is_relieved_unless_it_was_evicted(leaving, evicted):
    world, leader, successor = leaving
    refusal = {"status": "False", "reason": "Unschedulable", "message": "Insufficient memory"}
    successor["status"] = {"conditions": [{"type": "PodScheduled"} | refusal]}
    leader["status"]["conditions"] += [{"type": "DisruptionTarget", "status": "True"}] * evicted
    world.pass_over_network()
    assert relieved(world) == ([] if evicted else [name_of(leader)])


@pytest.mark.parametrize(
    ("edit", "helps"),
    [
        ({"queueLength": 16}, True),
        ({"sites": [{"name": "edge", "nodeSelector": {"at": "edge"}}]}, False),
        ({"draft": {"model": {"id": "org/other"}, "cpu": 64}}, False),
        ({"tolerations": []}, False),
    ],
)
def test_a_leader_gives_up_its_room_only_to_a_successor_that_would_fit_there(edit, helps):
    world = World(tolerations=[{"key": "reserved", "operator": "Exists"}])
    world.settle()
    (leader,), world.starts = world.schedulers, lambda pod: False
    world.edit(**edit)
    world.settle()
    (successor,) = (pod for pod in world.schedulers if pod is not leader)
    refusal = {"status": "False", "reason": "Unschedulable", "message": "Insufficient memory"}
    successor["status"] = {"conditions": [{"type": "PodScheduled"} | refusal]}
    world.settle()
    assert (leader not in world.schedulers) == helps


def test_a_leader_is_relieved_when_its_namespace_is_being_deleted(leaving):
    world, leader, _ = leaving
    message = "unable to create new content in namespace default because it is being terminated"
    world.all("InferenceNetwork")[0]["status"]["conditions"][0] |= {"reason": "Refused", "message": message}
    world.pass_over_network()
    assert relieved(world) == [name_of(leader)]


def test_a_leader_is_relieved_when_callers_get_another_model(world):
    (leader,) = world.reached_by("chat")
    world.lingers = lambda pod: pod is leader
    world.edit(model={"id": "org/other"})
    world.settle()
    assert relieved(world) == [name_of(leader)]


def test_an_outdated_leader_stays_until_its_successor_has_opened_the_model(world):
    (leader,) = world.reached_by("chat")
    world.lingers = lambda pod: pod is leader
    world.starts = lambda pod: False
    world.edit(health={"profile": "fast"})
    world.settle()
    assert (is_terminating(leader), len(world.schedulers)) == (False, 2)
    world.starts = lambda pod: True
    world.settle()
    assert leader["metadata"]["deletionGracePeriodSeconds"] > 1


def test_a_leader_on_a_dead_node_is_taken_out_of_the_services_once_the_other_leads(world):
    (dead,) = world.reached_by("chat")
    executors = world.executor_uids
    world.silent.add(name_of(dead))
    world.leaders.clear()  # its Lease has run out
    world.lingers = lambda pod: pod is dead
    world.wait(8)
    world.settle()
    assert list(map(name_of, world.reached_by("chat"))) == list(world.leaders.values()) != [name_of(dead)]
    assert (world.executor_uids, world.condition().status) == (executors, "True")


def test_a_later_scheduler_opens_the_commit_that_the_first_found(world):
    for pod in world.schedulers:
        world.delete(pod)
    world.settle()
    assert [option(pod, "revision") for pod in world.schedulers] == [PROFILE.revision] * 2


@pytest.mark.parametrize("edit", [{"tlsSecret": {"name": "typo"}}, {"tolerations": [{"operator": "Exists"}]}])
def test_a_refused_edit_keeps_the_one_that_stands_by_and_it_can_take_over(world, edit):
    before = uids(world.schedulers)
    world.edit(**edit)
    world.settle()
    assert uids(world.schedulers) == before
    world.delete(*world.reached_by("chat"))
    world.settle()
    assert world.condition("Serving").status == "True"

import random

from hypothesis import given
from hypothesis import strategies as st

from din.scheduling.filling import LEAST_CHANCE
from din.scheduling.guesses import Guesser
from din.scheduling.request import Ending
from din.transport.steps import MAX_GUESSES, MAX_STEP_SEQUENCES
from tests.support.simulation import Simulation, reference


def trips_and_wasted(prompt, answer, least_chance=LEAST_CHANCE):
    guesser, done, trips, wasted = Guesser(prompt), 0, 0, 0
    while done < len(answer):
        guesses = guesser.guess(least_chance)
        right = next(
            (i for i, guess in enumerate(guesses) if [guess] != answer[done + i :][:1]), len(guesses)
        )
        for token in answer[done : done + right + 1]:
            guesser.hear(token)
        done, trips, wasted = done + right + 1, trips + 1, wasted + len(guesses) - right
    return trips, wasted


def test_an_edited_copy_takes_a_fraction_of_the_trips():
    text = random.Random(0).choices(range(200_000), k=300)
    assert trips_and_wasted(text, [*text[:100], 5, *text[101:200], 6, 7, *text[200:]])[0] < 50


def test_a_loop_is_guessed_past_the_end_of_the_text():
    assert Guesser([1, 2, 3] * 9).guess(0) == ([1, 2, 3] * 9)[:MAX_GUESSES]


def test_it_backs_off_where_matches_foretell_nothing():
    noise = random.Random(0).choices(range(12), k=3000)
    assert trips_and_wasted(noise[:1000], noise[1000:])[1] < 40


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.lists(st.integers(0, 3), max_size=60))
def test_any_text_can_be_guessed_at(prompt, answer):
    assert trips_and_wasted(prompt, answer, 0)[0] <= len(answer)


def test_right_guesses_save_trips_and_wrong_ones_change_nothing():
    for wrong_every, trips in [(1, 100), (5, 21), (1000, 10)]:
        simulation = Simulation((0, 1), (2, 3))
        request = simulation.submit(10, 100, wrong_every=wrong_every)
        simulation.run()
        assert (len(request.tokens), simulation.is_right(request), simulation.pages_used()) == (110, True, 0)
        assert len(simulation.steps) == trips


def test_nothing_follows_a_stop_token_that_was_guessed():
    simulation = Simulation((0, 3))
    request = simulation.submit(10, 100, wrong_every=1000)
    wanted = reference(request.tokens, 16)
    request.stop_tokens = frozenset(wanted[-1:])
    simulation.run()
    assert (request.tokens, request.ending) == (wanted, Ending.STOP)


def test_a_step_never_asks_for_more_logits_than_an_executor_has_room_for():
    simulation = Simulation((0, 3), pages=999)
    requests = [simulation.submit(1, 20, wrong_every=1000) for _ in range(60)]
    simulation.run()
    assert max(len(step.encode(0).draws) for step in simulation.steps) == MAX_STEP_SEQUENCES
    assert all(map(simulation.is_right, requests))

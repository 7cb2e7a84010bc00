"""A time limit for calls that have none of their own."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread

from din.doctor.findings import Unknown


def silence(whose: str, seconds: float) -> Unknown:
    return Unknown(f"{whose} gave no answer in {seconds:g} s", "Try again, or raise --timeout.")


def within[T](seconds: float, whose: str, call: Callable[[], T]) -> T | Unknown:
    """A call that is too late is left behind, on a thread that does not keep the process alive."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        return result.result(seconds)
    except TimeoutError:
        return silence(whose, seconds)

"""The routes of OpenAI's files and fine-tuning jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from din.access.errors import ApiError
from din.access.messages import Json
from din.access.routes import Route, read_json
from din.access.tuning.bodies import FilePage, JobBody, Page
from din.access.tuning.job import Job
from din.access.tuning.journal import event_card, event_id
from din.access.tuning.office import Office
from din.access.tuning.records import Cabinet, Record

_BYTES = "application/octet-stream"
_FILE, _JOBS, _JOB = "/v1/files/{id}", "/v1/fine_tuning/jobs", "/v1/fine_tuning/jobs/{id}"

Endpoint = Callable[[Office, Request], Awaitable[Json | Response]]


def routes(open_office: Callable[[], Awaitable[Office]]) -> list[Route]:
    async def answer(endpoint: Endpoint, request: Request) -> Response:
        try:
            reply = await endpoint(await open_office(), request)
        except OSError as error:
            raise ApiError(507, f"cannot use the storage: {error.strerror or 'it refuses a file'}") from None
        return (
            reply if isinstance(reply, Response) else Response(to_json(reply), media_type="application/json")
        )

    return [
        Route("POST", "/v1/files", partial(answer, _upload), form=("file", "purpose")),
        Route("GET", "/v1/files", partial(answer, _list_files)),
        Route("GET", _FILE, partial(answer, _show_file)),
        Route("GET", f"{_FILE}/content", partial(answer, _download), answers=(_BYTES,)),
        Route("DELETE", _FILE, partial(answer, _delete_file)),
        Route("POST", _JOBS, partial(answer, _create_job), body=JobBody),
        Route("GET", _JOBS, partial(answer, _list_jobs)),
        Route("GET", _JOB, partial(answer, _show_job)),
        Route("POST", f"{_JOB}/cancel", partial(answer, _cancel_job)),
        Route("POST", f"{_JOB}/pause", partial(answer, _refuse_pause)),
        Route("POST", f"{_JOB}/resume", partial(answer, _refuse_pause)),
        Route("GET", f"{_JOB}/events", partial(answer, _list_events)),
        Route("GET", f"{_JOB}/checkpoints", partial(answer, _list_checkpoints)),
    ]


async def _upload(office: Office, request: Request) -> Json:
    return (await office.files.receive(request)).card()


async def _list_files(office: Office, request: Request) -> Json:
    page = _asked(FilePage, dict(request.query_params))
    files = {each.id: each for each in office.files.newest_first() if page.purpose in (None, each.purpose)}
    times = office.files.times | {id: file.created_at for id, file in files.items()}
    ids = sorted(times, key=times.__getitem__, reverse=page.order != "asc")
    ids = [id for id in ids if id in files or id == page.after]
    return _page(page, ids.index, ids, lambda id: files[id].card())


async def _show_file(office: Office, request: Request) -> Json:
    return _named(office.files, request).card()


async def _download(office: Office, request: Request) -> Response:
    return FileResponse(office.files.content(_named(office.files, request).id), media_type=_BYTES)


async def _delete_file(office: Office, request: Request) -> Json:
    await asyncio.to_thread(office.files.remove, name := _named(office.files, request).id)
    return {"id": name, "object": "file", "deleted": True}


async def _create_job(office: Office, request: Request) -> Json:
    return (await office.create(await read_json(request, JobBody))).card()


async def _list_jobs(office: Office, request: Request) -> Json:
    query = dict(request.query_params)
    keys = [key for key in query if key.startswith("metadata[") and key.endswith("]")]
    wanted = {key.removeprefix("metadata[")[:-1]: query.pop(key) for key in keys}
    jobs = [job for job in office.jobs.newest_first() if wanted.items() <= (job.metadata or {}).items()]
    return _page(_asked(Page, query), [job.id for job in jobs].index, jobs, office.card)


async def _show_job(office: Office, request: Request) -> Json:
    return office.card(_named(office.jobs, request))


async def _cancel_job(office: Office, request: Request) -> Json:
    await office.cancel(job := _named(office.jobs, request))
    if (status := office.latest(job).status) != "cancelled":
        raise ApiError(400, f"the job {job.id} has {status} already", code="job_finished")
    return office.card(job)


async def _refuse_pause(office: Office, request: Request) -> Json:
    raise ApiError(400, "pause and resume are not supported; a job gives way to requests by itself")


async def _list_events(office: Office, request: Request) -> Json:
    job: Job = _named(office.jobs, request)
    page, lines = _asked(Page, dict(request.query_params)), await office.events(job)
    places = range(len(lines))[::-1]

    def find(after: str) -> int:
        return places.index(int(after.removeprefix(event_id(job.id, ""))))

    return _page(page, find, places, lambda place: event_card(job.id, place, lines[place]))


async def _list_checkpoints(office: Office, request: Request) -> Json:
    cards = office.latest(_named(office.jobs, request)).checkpoints()
    return _page(_asked(Page, dict(request.query_params)), [each["id"] for each in cards].index, cards, dict)


def _named[R: Record](cabinet: Cabinet[R], request: Request) -> R:
    if record := cabinet.records.get(name := request.path_params["id"]):
        return record
    if name in cabinet.unreadable:
        raise ApiError(409, cabinet.unreadable[name], "id")
    raise ApiError(404, f"{name!r:.200} is not among the {cabinet.folder.name}", "id", "not_found")


def _asked[P: Page](kind: type[P], query: dict[str, str]) -> P:
    try:
        return kind.model_validate(query)
    except ValidationError as error:
        raise ApiError.invalid(error) from None


def _page[T](page: Page, find: Callable[[str], int], items: Sequence[T], card: Callable[[T], Json]) -> Json:
    try:
        start = find(page.after) + 1 if page.after else 0
    except ValueError:
        raise ApiError(400, f"after: {page.after!r:.200} is not in this list", "after") from None
    cards = [card(each) for each in items[start : start + page.limit]]
    ends = {"first_id": cards[0]["id"], "last_id": cards[-1]["id"]} if cards else {}
    return {"object": "list", "data": cards, "has_more": start + page.limit < len(items)} | ends

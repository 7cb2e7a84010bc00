from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BlockKeys(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Blocks(_message.Message):
    __slots__ = ("keys", "values")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Found(_message.Message):
    __slots__ = ("found",)
    FOUND_FIELD_NUMBER: _ClassVar[int]
    found: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, found: _Optional[_Iterable[bool]] = ...) -> None: ...

class StoreTerms(_message.Message):
    __slots__ = ("secret", "size", "valkey", "password", "tls")
    SECRET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    VALKEY_FIELD_NUMBER: _ClassVar[int]
    PASSWORD_FIELD_NUMBER: _ClassVar[int]
    TLS_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    size: int
    valkey: str
    password: str
    tls: bool
    def __init__(self, secret: _Optional[bytes] = ..., size: _Optional[int] = ..., valkey: _Optional[str] = ..., password: _Optional[str] = ..., tls: _Optional[bool] = ...) -> None: ...

class Letter(_message.Message):
    __slots__ = ("version", "json")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    version: str
    json: str
    def __init__(self, version: _Optional[str] = ..., json: _Optional[str] = ...) -> None: ...

class RegisterRequest(_message.Message):
    __slots__ = ("node_id", "address", "layer_start", "layer_end", "fingerprint", "home", "memory", "followers", "returning", "prefill", "site", "node", "trusted_token")
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LAYER_START_FIELD_NUMBER: _ClassVar[int]
    LAYER_END_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    FOLLOWERS_FIELD_NUMBER: _ClassVar[int]
    RETURNING_FIELD_NUMBER: _ClassVar[int]
    PREFILL_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    TRUSTED_TOKEN_FIELD_NUMBER: _ClassVar[int]
    node_id: str
    address: str
    layer_start: int
    layer_end: int
    fingerprint: str
    home: Layers
    memory: int
    followers: _containers.RepeatedCompositeFieldContainer[Peer]
    returning: bool
    prefill: bool
    site: str
    node: str
    trusted_token: bytes
    def __init__(self, node_id: _Optional[str] = ..., address: _Optional[str] = ..., layer_start: _Optional[int] = ..., layer_end: _Optional[int] = ..., fingerprint: _Optional[str] = ..., home: _Optional[_Union[Layers, _Mapping]] = ..., memory: _Optional[int] = ..., followers: _Optional[_Iterable[_Union[Peer, _Mapping]]] = ..., returning: _Optional[bool] = ..., prefill: _Optional[bool] = ..., site: _Optional[str] = ..., node: _Optional[str] = ..., trusted_token: _Optional[bytes] = ...) -> None: ...

class Peer(_message.Message):
    __slots__ = ("node_id", "address")
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    node_id: str
    address: str
    def __init__(self, node_id: _Optional[str] = ..., address: _Optional[str] = ...) -> None: ...

class Peers(_message.Message):
    __slots__ = ("peers",)
    PEERS_FIELD_NUMBER: _ClassVar[int]
    peers: _containers.RepeatedCompositeFieldContainer[Peer]
    def __init__(self, peers: _Optional[_Iterable[_Union[Peer, _Mapping]]] = ...) -> None: ...

class Layers(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class RegisterResponse(_message.Message):
    __slots__ = ("success", "refusal", "term", "hold", "stall_seconds", "idle_channel_seconds", "collective_links", "step_failures", "store", "epoch", "int8_between_sites", "dscp")
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    STALL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDLE_CHANNEL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    COLLECTIVE_LINKS_FIELD_NUMBER: _ClassVar[int]
    STEP_FAILURES_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    INT8_BETWEEN_SITES_FIELD_NUMBER: _ClassVar[int]
    DSCP_FIELD_NUMBER: _ClassVar[int]
    success: bool
    refusal: str
    term: int
    hold: Layers
    stall_seconds: float
    idle_channel_seconds: float
    collective_links: bool
    step_failures: int
    store: StoreTerms
    epoch: int
    int8_between_sites: bool
    dscp: int
    def __init__(self, success: _Optional[bool] = ..., refusal: _Optional[str] = ..., term: _Optional[int] = ..., hold: _Optional[_Union[Layers, _Mapping]] = ..., stall_seconds: _Optional[float] = ..., idle_channel_seconds: _Optional[float] = ..., collective_links: _Optional[bool] = ..., step_failures: _Optional[int] = ..., store: _Optional[_Union[StoreTerms, _Mapping]] = ..., epoch: _Optional[int] = ..., int8_between_sites: _Optional[bool] = ..., dscp: _Optional[int] = ...) -> None: ...

class ForwardRequest(_message.Message):
    __slots__ = ("data", "layer_id", "request_id")
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAYER_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    layer_id: int
    request_id: str
    def __init__(self, data: _Optional[bytes] = ..., layer_id: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class ForwardResponse(_message.Message):
    __slots__ = ("data", "request_id", "compute_time_ms")
    DATA_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_TIME_MS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    request_id: str
    compute_time_ms: float
    def __init__(self, data: _Optional[bytes] = ..., request_id: _Optional[str] = ..., compute_time_ms: _Optional[float] = ...) -> None: ...

class HealthRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class HealthResponse(_message.Message):
    __slots__ = ("healthy", "stuck_seconds")
    HEALTHY_FIELD_NUMBER: _ClassVar[int]
    STUCK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    healthy: bool
    stuck_seconds: float
    def __init__(self, healthy: _Optional[bool] = ..., stuck_seconds: _Optional[float] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("term", "epoch", "id", "starts", "counts", "hops", "draws", "token_ids", "activations", "replay", "compute_times_ms", "sends", "write", "summons", "exercise", "load", "save", "measure", "draws_ahead", "adapter_list", "arrivals", "urgent", "draws_are_apart", "adapters")
    TERM_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    HOPS_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATIONS_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    SENDS_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    SUMMONS_FIELD_NUMBER: _ClassVar[int]
    EXERCISE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    MEASURE_FIELD_NUMBER: _ClassVar[int]
    DRAWS_AHEAD_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_LIST_FIELD_NUMBER: _ClassVar[int]
    ARRIVALS_FIELD_NUMBER: _ClassVar[int]
    URGENT_FIELD_NUMBER: _ClassVar[int]
    DRAWS_ARE_APART_FIELD_NUMBER: _ClassVar[int]
    ADAPTERS_FIELD_NUMBER: _ClassVar[int]
    term: int
    epoch: int
    id: int
    starts: _containers.RepeatedScalarFieldContainer[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    hops: _containers.RepeatedCompositeFieldContainer[Hop]
    draws: _containers.RepeatedCompositeFieldContainer[Draw]
    token_ids: _containers.RepeatedScalarFieldContainer[int]
    activations: TensorHeader
    replay: bool
    compute_times_ms: _containers.RepeatedScalarFieldContainer[float]
    sends: Sends
    write: Write
    summons: int
    exercise: Exercise
    load: Load
    save: Save
    measure: Peers
    draws_ahead: Draws
    adapter_list: AdapterList
    arrivals: Arrivals
    urgent: bool
    draws_are_apart: bool
    adapters: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, term: _Optional[int] = ..., epoch: _Optional[int] = ..., id: _Optional[int] = ..., starts: _Optional[_Iterable[int]] = ..., counts: _Optional[_Iterable[int]] = ..., hops: _Optional[_Iterable[_Union[Hop, _Mapping]]] = ..., draws: _Optional[_Iterable[_Union[Draw, _Mapping]]] = ..., token_ids: _Optional[_Iterable[int]] = ..., activations: _Optional[_Union[TensorHeader, _Mapping]] = ..., replay: _Optional[bool] = ..., compute_times_ms: _Optional[_Iterable[float]] = ..., sends: _Optional[_Union[Sends, _Mapping]] = ..., write: _Optional[_Union[Write, _Mapping]] = ..., summons: _Optional[int] = ..., exercise: _Optional[_Union[Exercise, _Mapping]] = ..., load: _Optional[_Union[Load, _Mapping]] = ..., save: _Optional[_Union[Save, _Mapping]] = ..., measure: _Optional[_Union[Peers, _Mapping]] = ..., draws_ahead: _Optional[_Union[Draws, _Mapping]] = ..., adapter_list: _Optional[_Union[AdapterList, _Mapping]] = ..., arrivals: _Optional[_Union[Arrivals, _Mapping]] = ..., urgent: _Optional[bool] = ..., draws_are_apart: _Optional[bool] = ..., adapters: _Optional[_Iterable[str]] = ...) -> None: ...

class Arrivals(_message.Message):
    __slots__ = ("request_ids",)
    REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    request_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, request_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Hop(_message.Message):
    __slots__ = ("address", "pages", "sends", "far")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    SENDS_FIELD_NUMBER: _ClassVar[int]
    FAR_FIELD_NUMBER: _ClassVar[int]
    address: str
    pages: _containers.RepeatedScalarFieldContainer[int]
    sends: _containers.RepeatedCompositeFieldContainer[Send]
    far: bool
    def __init__(self, address: _Optional[str] = ..., pages: _Optional[_Iterable[int]] = ..., sends: _Optional[_Iterable[_Union[Send, _Mapping]]] = ..., far: _Optional[bool] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("start", "count", "pages")
    START_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    start: int
    count: int
    pages: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, start: _Optional[int] = ..., count: _Optional[int] = ..., pages: _Optional[_Iterable[int]] = ...) -> None: ...

class Send(_message.Message):
    __slots__ = ("id", "address", "epoch", "layers", "source", "target", "term")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    id: int
    address: str
    epoch: int
    layers: Layers
    source: Span
    target: Span
    term: int
    def __init__(self, id: _Optional[int] = ..., address: _Optional[str] = ..., epoch: _Optional[int] = ..., layers: _Optional[_Union[Layers, _Mapping]] = ..., source: _Optional[_Union[Span, _Mapping]] = ..., target: _Optional[_Union[Span, _Mapping]] = ..., term: _Optional[int] = ...) -> None: ...

class Sends(_message.Message):
    __slots__ = ("sends",)
    SENDS_FIELD_NUMBER: _ClassVar[int]
    sends: _containers.RepeatedCompositeFieldContainer[Send]
    def __init__(self, sends: _Optional[_Iterable[_Union[Send, _Mapping]]] = ...) -> None: ...

class Write(_message.Message):
    __slots__ = ("id", "layer", "target", "total")
    ID_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    id: int
    layer: int
    target: Span
    total: int
    def __init__(self, id: _Optional[int] = ..., layer: _Optional[int] = ..., target: _Optional[_Union[Span, _Mapping]] = ..., total: _Optional[int] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("id", "names", "pages", "seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: int
    names: _containers.RepeatedScalarFieldContainer[bytes]
    pages: _containers.RepeatedScalarFieldContainer[int]
    seconds: float
    def __init__(self, id: _Optional[int] = ..., names: _Optional[_Iterable[bytes]] = ..., pages: _Optional[_Iterable[int]] = ..., seconds: _Optional[float] = ...) -> None: ...

class Save(_message.Message):
    __slots__ = ("names", "pages")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[bytes]
    pages: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, names: _Optional[_Iterable[bytes]] = ..., pages: _Optional[_Iterable[int]] = ...) -> None: ...

class Draw(_message.Message):
    __slots__ = ("sequence", "temperature", "top_p", "top_k", "min_p", "seed", "behind", "steering", "alternatives", "given")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MIN_P_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    BEHIND_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    GIVEN_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    seed: int
    behind: int
    steering: Steering
    alternatives: int
    given: int
    def __init__(self, sequence: _Optional[int] = ..., temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., top_k: _Optional[int] = ..., min_p: _Optional[float] = ..., seed: _Optional[int] = ..., behind: _Optional[int] = ..., steering: _Optional[_Union[Steering, _Mapping]] = ..., alternatives: _Optional[int] = ..., given: _Optional[int] = ...) -> None: ...

class Draws(_message.Message):
    __slots__ = ("draws",)
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    draws: _containers.RepeatedCompositeFieldContainer[Draw]
    def __init__(self, draws: _Optional[_Iterable[_Union[Draw, _Mapping]]] = ...) -> None: ...

class Steering(_message.Message):
    __slots__ = ("repeated_tokens", "repetition_penalty", "biased_tokens", "biases", "allowed")
    REPEATED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_FIELD_NUMBER: _ClassVar[int]
    BIASED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    BIASES_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    repeated_tokens: bytes
    repetition_penalty: float
    biased_tokens: bytes
    biases: bytes
    allowed: bytes
    def __init__(self, repeated_tokens: _Optional[bytes] = ..., repetition_penalty: _Optional[float] = ..., biased_tokens: _Optional[bytes] = ..., biases: _Optional[bytes] = ..., allowed: _Optional[bytes] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("logprob", "top_tokens", "top_logprobs", "likeliest")
    LOGPROB_FIELD_NUMBER: _ClassVar[int]
    TOP_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOP_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    LIKELIEST_FIELD_NUMBER: _ClassVar[int]
    logprob: float
    top_tokens: _containers.RepeatedScalarFieldContainer[int]
    top_logprobs: _containers.RepeatedScalarFieldContainer[float]
    likeliest: float
    def __init__(self, logprob: _Optional[float] = ..., top_tokens: _Optional[_Iterable[int]] = ..., top_logprobs: _Optional[_Iterable[float]] = ..., likeliest: _Optional[float] = ...) -> None: ...

class TensorHeader(_message.Message):
    __slots__ = ("dtype", "shape", "size")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    size: int
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., size: _Optional[int] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("step", "piece", "invitation")
    STEP_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    step: Step
    piece: bytes
    invitation: str
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ..., piece: _Optional[bytes] = ..., invitation: _Optional[str] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Probe(_message.Message):
    __slots__ = ("load",)
    LOAD_FIELD_NUMBER: _ClassVar[int]
    load: bytes
    def __init__(self, load: _Optional[bytes] = ...) -> None: ...

class LinkMeasure(_message.Message):
    __slots__ = ("node_id", "round_trip_ms", "jitter_ms", "bytes_per_second")
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIP_MS_FIELD_NUMBER: _ClassVar[int]
    JITTER_MS_FIELD_NUMBER: _ClassVar[int]
    BYTES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    node_id: str
    round_trip_ms: float
    jitter_ms: float
    bytes_per_second: float
    def __init__(self, node_id: _Optional[str] = ..., round_trip_ms: _Optional[float] = ..., jitter_ms: _Optional[float] = ..., bytes_per_second: _Optional[float] = ...) -> None: ...

class TimeLinksRequest(_message.Message):
    __slots__ = ("trips", "address")
    TRIPS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    trips: int
    address: str
    def __init__(self, trips: _Optional[int] = ..., address: _Optional[str] = ...) -> None: ...

class Links(_message.Message):
    __slots__ = ("links",)
    LINKS_FIELD_NUMBER: _ClassVar[int]
    links: _containers.RepeatedCompositeFieldContainer[Link]
    def __init__(self, links: _Optional[_Iterable[_Union[Link, _Mapping]]] = ...) -> None: ...

class Link(_message.Message):
    __slots__ = ("sender", "receiver", "timings")
    SENDER_FIELD_NUMBER: _ClassVar[int]
    RECEIVER_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    sender: str
    receiver: str
    timings: _containers.RepeatedCompositeFieldContainer[LinkTiming]
    def __init__(self, sender: _Optional[str] = ..., receiver: _Optional[str] = ..., timings: _Optional[_Iterable[_Union[LinkTiming, _Mapping]]] = ...) -> None: ...

class LinkTiming(_message.Message):
    __slots__ = ("size", "tokens", "round_trips_ms", "forward_ms")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIPS_MS_FIELD_NUMBER: _ClassVar[int]
    FORWARD_MS_FIELD_NUMBER: _ClassVar[int]
    size: int
    tokens: int
    round_trips_ms: _containers.RepeatedScalarFieldContainer[float]
    forward_ms: float
    def __init__(self, size: _Optional[int] = ..., tokens: _Optional[int] = ..., round_trips_ms: _Optional[_Iterable[float]] = ..., forward_ms: _Optional[float] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("node_id", "progress", "ready", "result", "failure", "broken_link", "draining", "copied", "saved", "carried", "measured", "adapters_held")
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    BROKEN_LINK_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    COPIED_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    CARRIED_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    ADAPTERS_HELD_FIELD_NUMBER: _ClassVar[int]
    node_id: str
    progress: Progress
    ready: Capacity
    result: Result
    failure: Failure
    broken_link: str
    draining: bool
    copied: Copied
    saved: int
    carried: Carried
    measured: LinkMeasure
    adapters_held: AdaptersHeld
    def __init__(self, node_id: _Optional[str] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., ready: _Optional[_Union[Capacity, _Mapping]] = ..., result: _Optional[_Union[Result, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., broken_link: _Optional[str] = ..., draining: _Optional[bool] = ..., copied: _Optional[_Union[Copied, _Mapping]] = ..., saved: _Optional[int] = ..., carried: _Optional[_Union[Carried, _Mapping]] = ..., measured: _Optional[_Union[LinkMeasure, _Mapping]] = ..., adapters_held: _Optional[_Union[AdaptersHeld, _Mapping]] = ...) -> None: ...

class Copied(_message.Message):
    __slots__ = ("id", "missing")
    ID_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    id: int
    missing: int
    def __init__(self, id: _Optional[int] = ..., missing: _Optional[int] = ...) -> None: ...

class Carried(_message.Message):
    __slots__ = ("address", "size", "seconds")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    address: str
    size: int
    seconds: float
    def __init__(self, address: _Optional[str] = ..., size: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("activity", "done", "total")
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    activity: str
    done: int
    total: int
    def __init__(self, activity: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...

class Capacity(_message.Message):
    __slots__ = ("kv_pages", "step_tokens", "idle_pages")
    KV_PAGES_FIELD_NUMBER: _ClassVar[int]
    STEP_TOKENS_FIELD_NUMBER: _ClassVar[int]
    IDLE_PAGES_FIELD_NUMBER: _ClassVar[int]
    kv_pages: int
    step_tokens: int
    idle_pages: int
    def __init__(self, kv_pages: _Optional[int] = ..., step_tokens: _Optional[int] = ..., idle_pages: _Optional[int] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("step", "tokens", "compute_times_ms", "scores")
    STEP_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    step: int
    tokens: _containers.RepeatedScalarFieldContainer[int]
    compute_times_ms: _containers.RepeatedScalarFieldContainer[float]
    scores: _containers.RepeatedCompositeFieldContainer[Score]
    def __init__(self, step: _Optional[int] = ..., tokens: _Optional[_Iterable[int]] = ..., compute_times_ms: _Optional[_Iterable[float]] = ..., scores: _Optional[_Iterable[_Union[Score, _Mapping]]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("step", "message")
    STEP_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    step: int
    message: str
    def __init__(self, step: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class AdapterList(_message.Message):
    __slots__ = ("id", "versions")
    ID_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    id: int
    versions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[int] = ..., versions: _Optional[_Iterable[str]] = ...) -> None: ...

class AdaptersHeld(_message.Message):
    __slots__ = ("list_id", "versions", "failed", "error")
    LIST_ID_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    list_id: int
    versions: _containers.RepeatedScalarFieldContainer[str]
    failed: str
    error: str
    def __init__(self, list_id: _Optional[int] = ..., versions: _Optional[_Iterable[str]] = ..., failed: _Optional[str] = ..., error: _Optional[str] = ...) -> None: ...

class AdapterRequest(_message.Message):
    __slots__ = ("node_id", "version", "trusted_token")
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TRUSTED_TOKEN_FIELD_NUMBER: _ClassVar[int]
    node_id: str
    version: str
    trusted_token: bytes
    def __init__(self, node_id: _Optional[str] = ..., version: _Optional[str] = ..., trusted_token: _Optional[bytes] = ...) -> None: ...

class AdapterPiece(_message.Message):
    __slots__ = ("version", "layer", "path", "a", "b", "ends")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    version: str
    layer: int
    path: str
    a: bytes
    b: bytes
    ends: bool
    def __init__(self, version: _Optional[str] = ..., layer: _Optional[int] = ..., path: _Optional[str] = ..., a: _Optional[bytes] = ..., b: _Optional[bytes] = ..., ends: _Optional[bool] = ...) -> None: ...

class Exercise(_message.Message):
    __slots__ = ("sitting", "update", "number", "of", "counts", "backward", "has_stem")
    SITTING_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    OF_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    BACKWARD_FIELD_NUMBER: _ClassVar[int]
    HAS_STEM_FIELD_NUMBER: _ClassVar[int]
    sitting: int
    update: int
    number: int
    of: int
    counts: _containers.RepeatedScalarFieldContainer[int]
    backward: bool
    has_stem: bool
    def __init__(self, sitting: _Optional[int] = ..., update: _Optional[int] = ..., number: _Optional[int] = ..., of: _Optional[int] = ..., counts: _Optional[_Iterable[int]] = ..., backward: _Optional[bool] = ..., has_stem: _Optional[bool] = ...) -> None: ...

class Lesson(_message.Message):
    __slots__ = ("setup", "part", "text", "labels", "adjustment", "save", "pace")
    SETUP_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ADJUSTMENT_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    PACE_FIELD_NUMBER: _ClassVar[int]
    setup: Setup
    part: Part
    text: Text
    labels: Labels
    adjustment: Adjustment
    save: bool
    pace: Pace
    def __init__(self, setup: _Optional[_Union[Setup, _Mapping]] = ..., part: _Optional[_Union[Part, _Mapping]] = ..., text: _Optional[_Union[Text, _Mapping]] = ..., labels: _Optional[_Union[Labels, _Mapping]] = ..., adjustment: _Optional[_Union[Adjustment, _Mapping]] = ..., save: _Optional[bool] = ..., pace: _Optional[_Union[Pace, _Mapping]] = ...) -> None: ...

class Setup(_message.Message):
    __slots__ = ("sitting", "rank", "alpha", "seed", "updates", "before", "after", "in_flight")
    SITTING_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    sitting: int
    rank: int
    alpha: float
    seed: str
    updates: int
    before: str
    after: str
    in_flight: int
    def __init__(self, sitting: _Optional[int] = ..., rank: _Optional[int] = ..., alpha: _Optional[float] = ..., seed: _Optional[str] = ..., updates: _Optional[int] = ..., before: _Optional[str] = ..., after: _Optional[str] = ..., in_flight: _Optional[int] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("layer", "piece")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    layer: int
    piece: bytes
    def __init__(self, layer: _Optional[int] = ..., piece: _Optional[bytes] = ...) -> None: ...

class Text(_message.Message):
    __slots__ = ("exercise", "tokens")
    EXERCISE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    exercise: Exercise
    tokens: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, exercise: _Optional[_Union[Exercise, _Mapping]] = ..., tokens: _Optional[_Iterable[int]] = ...) -> None: ...

class Labels(_message.Message):
    __slots__ = ("number", "rows", "tokens", "total")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    number: int
    rows: _containers.RepeatedScalarFieldContainer[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    total: int
    def __init__(self, number: _Optional[int] = ..., rows: _Optional[_Iterable[int]] = ..., tokens: _Optional[_Iterable[int]] = ..., total: _Optional[int] = ...) -> None: ...

class Adjustment(_message.Message):
    __slots__ = ("learning_rate", "gradient_scale")
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_SCALE_FIELD_NUMBER: _ClassVar[int]
    learning_rate: float
    gradient_scale: float
    def __init__(self, learning_rate: _Optional[float] = ..., gradient_scale: _Optional[float] = ...) -> None: ...

class Pace(_message.Message):
    __slots__ = ("share", "bytes_per_second")
    class BytesPerSecondEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SHARE_FIELD_NUMBER: _ClassVar[int]
    BYTES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    share: float
    bytes_per_second: _containers.ScalarMap[str, float]
    def __init__(self, share: _Optional[float] = ..., bytes_per_second: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("ticket", "ready", "marks", "part", "interruption", "failure")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTION_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ticket: int
    ready: bool
    marks: Marks
    part: Part
    interruption: str
    failure: str
    def __init__(self, ticket: _Optional[int] = ..., ready: _Optional[bool] = ..., marks: _Optional[_Union[Marks, _Mapping]] = ..., part: _Optional[_Union[Part, _Mapping]] = ..., interruption: _Optional[str] = ..., failure: _Optional[str] = ...) -> None: ...

class Marks(_message.Message):
    __slots__ = ("gradient_squares", "loss")
    GRADIENT_SQUARES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    gradient_squares: float
    loss: float
    def __init__(self, gradient_squares: _Optional[float] = ..., loss: _Optional[float] = ...) -> None: ...

class DraftCall(_message.Message):
    __slots__ = ("id", "step", "lesson", "leave", "load", "drop")
    ID_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LESSON_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    id: int
    step: Step
    lesson: Lesson
    leave: bool
    load: bytes
    drop: str
    def __init__(self, id: _Optional[int] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., lesson: _Optional[_Union[Lesson, _Mapping]] = ..., leave: _Optional[bool] = ..., load: _Optional[bytes] = ..., drop: _Optional[str] = ...) -> None: ...

class DraftReply(_message.Message):
    __slots__ = ("id", "result", "note", "error")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: int
    result: Result
    note: Note
    error: str
    def __init__(self, id: _Optional[int] = ..., result: _Optional[_Union[Result, _Mapping]] = ..., note: _Optional[_Union[Note, _Mapping]] = ..., error: _Optional[str] = ...) -> None: ...

class Greeting(_message.Message):
    __slots__ = ("peer", "rank", "ranks", "fingerprint", "layers", "device", "memory", "memory_domain")
    PEER_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_DOMAIN_FIELD_NUMBER: _ClassVar[int]
    peer: Peer
    rank: int
    ranks: int
    fingerprint: str
    layers: Layers
    device: str
    memory: int
    memory_domain: str
    def __init__(self, peer: _Optional[_Union[Peer, _Mapping]] = ..., rank: _Optional[int] = ..., ranks: _Optional[int] = ..., fingerprint: _Optional[str] = ..., layers: _Optional[_Union[Layers, _Mapping]] = ..., device: _Optional[str] = ..., memory: _Optional[int] = ..., memory_domain: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("refusal", "memory", "shared_file", "store")
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    SHARED_FILE_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    refusal: str
    memory: int
    shared_file: str
    store: str
    def __init__(self, refusal: _Optional[str] = ..., memory: _Optional[int] = ..., shared_file: _Optional[str] = ..., store: _Optional[str] = ...) -> None: ...

class Entries(_message.Message):
    __slots__ = ("values",)
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.ScalarMap[str, bytes]
    def __init__(self, values: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("step", "forward", "hold", "leave", "adapter_list", "adapter_piece")
    STEP_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_LIST_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_PIECE_FIELD_NUMBER: _ClassVar[int]
    step: Step
    forward: ForwardRequest
    hold: Layers
    leave: bool
    adapter_list: AdapterList
    adapter_piece: AdapterPiece
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ..., forward: _Optional[_Union[ForwardRequest, _Mapping]] = ..., hold: _Optional[_Union[Layers, _Mapping]] = ..., leave: _Optional[bool] = ..., adapter_list: _Optional[_Union[AdapterList, _Mapping]] = ..., adapter_piece: _Optional[_Union[AdapterPiece, _Mapping]] = ...) -> None: ...

"""Paged attention in Triton. The cache is [slots, keys and then values, head size], and is read in place.

Every size is a compile-time constant of the model, never of the step, so nothing compiles after warm-up.
Pages and rows are 64-bit, because a layer's cache can have more than 2**31 elements.
"""

import triton
import triton.language as tl


@triton.jit
def rotate_and_store(
    queries, cache, qkv, cos, sin, query_weight, key_weight, eps, positions, tables, pages,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr,
    PAGE: tl.constexpr, NORMED: tl.constexpr, ROTATED: tl.constexpr, BLOCK_HEADS: tl.constexpr,
):  # fmt: skip
    """A program takes some heads of one token, be they queries, keys or values."""
    row = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    dim = tl.arange(0, BLOCK_DIM)[None, :]
    inside = (head < HEADS + 2 * KV_HEADS) & (dim < DIM)
    is_query = head < HEADS
    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * DIM
    plain = tl.load(source + dim, inside, other=0.0).to(tl.float32)

    x = plain
    if NORMED:
        shrink = tl.rsqrt(tl.sum(plain * plain, 1) / DIM + eps)[:, None]
        x = x * shrink * _either(is_query, query_weight + dim, key_weight + dim, dim < DIM)
    if ROTATED > 0:
        turns, is_low = dim < ROTATED, dim < ROTATED // 2
        across = tl.where(is_low, dim + ROTATED // 2, dim - ROTATED // 2)
        partner = tl.load(source + across, inside & turns, other=0.0).to(tl.float32)
        if NORMED:
            partner = partner * shrink * _either(is_query, query_weight + across, key_weight + across, turns)
        cosine = tl.load(cos + row * ROTATED + dim, turns, other=1.0).to(tl.float32)
        sine = tl.load(sin + row * ROTATED + dim, turns, other=0.0).to(tl.float32)
        x = x * cosine + partner * tl.where(is_low, -sine, sine)
    x = tl.where(head < HEADS + KV_HEADS, x, plain)

    position = tl.load(positions + row)
    slot = tl.load(pages + tl.load(tables + row) + position // PAGE) * PAGE + position % PAGE
    tl.store(queries + (row * HEADS + head) * DIM + dim, x.to(queries.dtype.element_ty), inside & is_query)
    place = cache + (slot * 2 * KV_HEADS + head - HEADS) * DIM + dim
    tl.store(place, x.to(cache.dtype.element_ty), inside & (head >= HEADS))


@triton.jit
def _either(condition, one, other, inside):
    return tl.where(condition, tl.load(one, inside, other=0.0), tl.load(other, inside, other=0.0))


@triton.jit
def attend(
    out, log_totals, queries, cache, tiles, positions, tables, pages, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr,
    PAGE: tl.constexpr, WINDOW: tl.constexpr, SOFTCAP: tl.constexpr, SPLIT: tl.constexpr,
    BLOCKS: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    """A program takes one of the BLOCKS blocks of a tile's queries, one KV head and one share of the keys.

    A tile's queries are those of each token for each head that shares the KV head, so keys are read once
    for all those heads. With SPLIT, tiles have one token, and `merge` makes the output from the shares.
    """
    SHARING: tl.constexpr = HEADS // KV_HEADS
    tile, first = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS * BLOCK_QUERIES
    kv_head, share, shares = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    first_row, tokens = tl.load(tiles + 2 * tile), tl.load(tiles + 2 * tile + 1).to(tl.int32)
    if first >= tokens * SHARING:
        return

    index = first + tl.arange(0, BLOCK_QUERIES)
    token = tl.minimum(index // SHARING, tokens - 1)  # spare queries repeat the last token, and are dropped
    head = kv_head * SHARING + index % SHARING
    dim = tl.arange(0, BLOCK_DIM)[None, :]
    place = (first_row + token) * HEADS + head
    query = tl.load(queries + place[:, None] * DIM + dim, dim < DIM, other=0.0)

    start = tl.load(positions + first_row).to(tl.int32)
    table = pages + tl.load(tables + first_row)
    end = start + tl.minimum((first + BLOCK_QUERIES - 1) // SHARING + 1, tokens)
    begin = tl.maximum(start + first // SHARING + 1 - WINDOW, 0) if WINDOW > 0 else 0
    if SPLIT:
        span = tl.cdiv(end - begin, shares * BLOCK_KEYS) * BLOCK_KEYS
        begin = begin + share * span
        end = tl.minimum(end, begin + span)

    # Finite, so that a query which sees no key of a block does not subtract infinity from itself.
    top = tl.full([BLOCK_QUERIES], -1e30, tl.float32)
    total = tl.zeros([BLOCK_QUERIES], tl.float32)
    mixed = tl.zeros([BLOCK_QUERIES, BLOCK_DIM], tl.float32)
    for block in range(begin, end, BLOCK_KEYS):
        position = block + tl.arange(0, BLOCK_KEYS)
        written = position < end  # the rest of a page may hold anything
        slot = tl.load(table + position // PAGE, written, other=0) * PAGE + position % PAGE
        keys = cache + (slot[:, None] * 2 * KV_HEADS + kv_head) * DIM + dim
        inside = written[:, None] & (dim < DIM)
        key = tl.load(keys, inside, other=0.0)
        value = tl.load(keys + KV_HEADS * DIM, inside, other=0.0)

        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if SOFTCAP > 0:
            scores = SOFTCAP * (2 * tl.sigmoid(scores * (2 / SOFTCAP)) - 1)  # tanh
        behind = (start + token)[:, None] - position[None, :]
        visible = (behind >= 0) & written[None, :]
        if WINDOW > 0:
            visible = visible & (behind < WINDOW)
        scores = tl.where(visible, scores, float("-inf"))

        higher = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        total = total * decay + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(value.dtype), value, mixed * decay[:, None], input_precision="ieee")
        top = higher

    real = index < tokens * SHARING
    if SPLIT:
        total = tl.where(total == 0, 1.0, total)  # a share without keys, which its `top` makes weightless
        place = (tile.to(tl.int64) * HEADS + head) * shares + share
        tl.store(log_totals + place, top + tl.log(total), real)
    mixed = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + place[:, None] * DIM + dim, mixed, real[:, None] & (dim < DIM))


@triton.jit(do_not_specialize=["shares"])
def merge(
    out, parts, log_totals, tiles, shares,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr, BLOCK_SHARES: tl.constexpr,
):  # fmt: skip
    """A program takes one head of one token, and weighs each share by its part of the softmax's total."""
    tile, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    share, dim = tl.arange(0, BLOCK_SHARES), tl.arange(0, BLOCK_DIM)
    place = (tile * HEADS + head) * shares + share
    logs = tl.load(log_totals + place, share < shares, other=float("-inf"))
    weights = tl.exp(logs - tl.max(logs, 0))
    inside = (share < shares)[:, None] & (dim < DIM)[None, :]
    part = tl.load(parts + place[:, None] * DIM + dim[None, :], inside, other=0.0)
    mixed = tl.sum(part * weights[:, None], 0) / tl.sum(weights, 0)
    row = tl.load(tiles + 2 * tile)
    tl.store(out + (row * HEADS + head) * DIM + dim, mixed.to(out.dtype.element_ty), dim < DIM)

"""Sample a token exactly, while looking only at the few tokens that could win.

Sampling is run as a race. Each token arrives after a random, exponentially distributed time, and
the token with the largest weight divided by its time wins. That picks each token in proportion to
its weight (it is the Gumbel-max trick). A token's time is a hash of a key and the token. So only
the times that matter are computed, and a drafter with the same key tends to pick the same token.

A token's weight is its probability divided by that of the best allowed token. `engine.logits`
explains blocks and peaks. Numba compiles this file, so it is written as plain loops.
"""

from heapq import heappop, heappush, heapreplace
from math import exp, inf, isfinite, log
from typing import NamedTuple

import numpy as np

from gramway.engine.choosing.compiling import FLOAT, FLOATS, INT, KEY, WORDS, compiled
from gramway.engine.choosing.mask import Words
from gramway.engine.logits import BLOCK, Logits

NO_TOKEN = -1
# `sweep` interleaves this many parts of a row, since memory serves several streams faster than one.
STREAMS = 8
NANS = 2**23 - 1  # How many float32 bit patterns of each sign are NaNs.
EARLY = 256  # How many of the first arrivals `_race_all` draws directly.
DEPTH = 12.0  # `log_mass` ignores the tokens whose logits are this far below the best.


class _Row(NamedTuple):
    logits: Logits
    peaks: Logits
    mask: Words
    best: float  # The largest logit that is allowed.
    temperature: float


@compiled(inline="always")
def _ordered(bits: np.int32) -> np.int32:
    """Turn a float's bits into an integer that sorts as the float does, or turn that back."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@compiled(FLOATS, WORDS)
def sweep(logits: Logits, mask: Words) -> Logits:
    """Find each block's peak. A block with no allowed token is not read, and gets -inf.

    The compiler vectorizes the loop only if it compares integers and its indices are unsigned. As
    integers, negative NaNs would sort lowest. Subtracting `NANS` wraps them round to the top, so a
    block with any NaN has a NaN for its peak.
    """
    peaks, whole = np.full(len(mask), -inf, np.float32), len(logits) // BLOCK
    bits, peak_bits, part = logits.view(np.int32), peaks.view(np.int32), -(-whole // STREAMS)
    for step in range(part):
        for block in range(step, whole, part):
            if mask[block]:
                start, peak = np.uint64(block * BLOCK), np.int32(-(2**31))
                for offset in range(BLOCK):
                    peak = max(peak, np.int32(_ordered(bits[start + np.uint64(offset)]) - NANS))
                peak_bits[block] = _ordered(np.int32(peak + NANS))
    for logit in logits[whole * BLOCK :]:
        peaks[whole] = np.maximum(peaks[whole], logit)
    return peaks


@compiled(inline="always")
def _allows(mask: Words, token: int) -> bool:
    return bool(mask[token // BLOCK] >> np.uint64(token % BLOCK) & np.uint64(1))


@compiled(inline="always")
def _block(logits: Logits, block: int) -> range:
    return range(block * BLOCK, min((block + 1) * BLOCK, len(logits)))


@compiled()
def _floor_for(peaks: Logits, count: int) -> float:
    """A logit that at least `count` peaks are over, but not many more."""
    highest, drop = -inf, 1e-3 if count == 1 else 1.0
    for peak in peaks:
        highest = peak if peak > highest else highest
    while drop < 32:
        floor, over = np.float32(highest - drop), 0
        for block in range(len(peaks)):
            over += peaks[block] > floor
        if over >= count:
            return float(floor)
        drop *= 1.12
    return -inf


@compiled()
def _top_over(logits: Logits, peaks: Logits, mask: Words, count: int, floor: float) -> list[int]:
    heap = [(logits[0], 0) for _ in range(0)]  # An empty list needs a type.
    for block in range(len(peaks)):
        if peaks[block] > floor and mask[block]:
            for token in _block(logits, block):
                if logits[token] > floor and _allows(mask, token):
                    if len(heap) < count:
                        heappush(heap, (logits[token], -token))
                    else:
                        heapreplace(heap, (logits[token], -token))
                    if len(heap) == count:
                        floor = heap[0][0]
    return [-heappop(heap)[1] for _ in range(len(heap))][::-1]


@compiled(FLOATS, FLOATS, WORDS, INT)
def top(logits: Logits, peaks: Logits, mask: Words, count: int) -> list[int]:
    """Up to `count` allowed tokens, the best first. A tie goes to the lowest id."""
    floor = _floor_for(peaks, count)
    tokens = _top_over(logits, peaks, mask, count, floor)
    if len(tokens) < count and floor > -inf:  # The mask refused some of the peaks.
        return _top_over(logits, peaks, mask, count, -inf)
    return tokens


@compiled()
def _uniform(key: np.uint64, counter: int) -> float:
    """SplitMix64, as a number between 0 and 1."""
    bits = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (float(bits >> np.uint64(12)) + 0.5) / 2.0**52


@compiled()
def _wait(key: np.uint64, counter: int) -> float:
    return -log(_uniform(key, counter))


@compiled(inline="always")
def _weight(row: _Row, logit: float) -> float:
    return exp((logit - row.best) / row.temperature)


@compiled()
def _race_listed(row: _Row, tokens: list[int], top_p: float, min_p: float, key: np.uint64) -> int:
    """Run the race among `tokens`, which are sorted best first, applying top-p and min-p."""
    weights = [_weight(row, row.logits[token]) for token in tokens]
    winner, fastest, left = tokens[0], 0.0, top_p * sum(weights)
    for index, token in enumerate(tokens):
        weight = weights[index]
        if weight < min_p or (left <= 0 and weight < weights[max(index - 1, 0)]):
            break
        left -= weight
        speed = weight / _wait(key, token)
        winner, fastest = (token, speed) if speed > fastest else (winner, fastest)
    return winner


@compiled()
def _race_all(row: _Row, favourite: int, above: float, key: np.uint64) -> int:
    """Run the race among all the allowed tokens whose logits are over `above`.

    Together, n tokens arrive n times as often as one does, and each arrival is equally likely to be
    any token. So the first arrivals can be drawn without looking at the other tokens. Those arrive
    later, so one of them can only win if its weight is large.
    """
    logits, size = row.logits, len(row.logits)
    winner, fastest, now = favourite, 0.0, 0.0
    for arrival in range(EARLY):
        now += _wait(key, size + 2 * arrival) / size
        token = int(_uniform(key, size + 2 * arrival + 1) * size)
        if _allows(row.mask, token) and logits[token] > above:
            speed = _weight(row, logits[token]) / now
            winner, fastest = (token, speed) if speed > fastest else (winner, fastest)
    speed = 1 / (now + _wait(key, favourite))
    winner, fastest = (favourite, speed) if speed > fastest else (winner, fastest)
    floor = row.best + row.temperature * log(fastest * now)
    for block, peak in enumerate(row.peaks):
        if peak >= floor and row.mask[block]:
            for token in _block(logits, block):
                if logits[token] >= floor and logits[token] > above and _allows(row.mask, token):
                    speed = _weight(row, logits[token]) / (now + _wait(key, token))
                    winner, fastest = (token, speed) if speed > fastest else (winner, fastest)
    return winner


@compiled()
def _weight_above(row: _Row, floor: float) -> tuple[float, float]:
    """The total weight of the allowed tokens over `floor`, and an upper bound for the rest."""
    total = rest = 0.0
    for block, peak in enumerate(row.peaks):
        if peak > floor and row.mask[block]:
            for token in _block(row.logits, block):
                if row.logits[token] > floor and _allows(row.mask, token):
                    total += _weight(row, row.logits[token])
        rest += BLOCK if row.mask[block] else 0
    return total, rest * _weight(row, floor)


@compiled(FLOATS, FLOATS, WORDS)
def log_mass(logits: Logits, peaks: Logits, mask: Words) -> float:
    best = float(logits[top(logits, peaks, mask, 1)[0]])
    return best + log(_weight_above(_Row(logits, peaks, mask, best, 1.0), best - DEPTH)[0])


@compiled()
def _is_kept(row: _Row, logit: float, top_p: float, min_p: float) -> bool:
    """Whether a token passes min-p and top-p: the better tokens must weigh under `top_p` of all."""
    if logit == row.best or _weight(row, logit) < min_p or top_p == 1:
        return _weight(row, logit) >= min_p
    better, depth = _weight_above(row, logit)[0], 2 * row.temperature
    while True:  # Add up ever more of the unlikely tokens, until the rest can't matter.
        total, rest = _weight_above(row, logit - depth)
        if better < top_p * total or better >= top_p * (total + rest):
            return better < top_p * total
        depth += 3 * row.temperature


@compiled(FLOATS, FLOATS, WORDS, FLOAT, INT, FLOAT, FLOAT, KEY)
def draw(
    logits: Logits,
    peaks: Logits,
    mask: Words,
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    key: np.uint64,
) -> int:
    """Sample an allowed token, after top-k, then top-p, then min-p. `top_k=0` keeps all."""
    tokens = top(logits, peaks, mask, max(top_k, 1) if temperature else 1)
    if not tokens or not isfinite(logits[tokens[0]]) or np.isnan(peaks).sum():
        return NO_TOKEN
    if not temperature:
        return tokens[0]
    row = _Row(logits, peaks, mask, float(logits[tokens[0]]), max(temperature, 1e-6))
    if top_k > 0:
        return _race_listed(row, tokens, top_p, min_p, key)
    # If the winner among all tokens passes the filters, it is also the winner among those that
    # pass. If not, race again among the better tokens. So nothing needs sorting.
    winner = _race_all(row, tokens[0], -inf, key)
    while not _is_kept(row, logits[winner], top_p, min_p):
        winner = _race_all(row, tokens[0], logits[winner], key)
    return winner

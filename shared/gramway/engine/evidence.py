"""Compute a sampled token's log-probability and odds, for jobs that ask for them.

A quick mask may hold tokens that the exact grammar refuses. Those are first removed from among the
likeliest tokens, or they would distort the probabilities.
"""

from math import exp, inf

from gramway.engine.choosing.logprobs import likeliest, log_mass, masked_logprobs
from gramway.engine.choosing.mask import Mask
from gramway.engine.logits import Row
from gramway.engine.reply.reply import Reply
from gramway.engine.reply.transcript import Evidence
from gramway.protocol import Generate, Logprob, Odds

# How many of the likeliest tokens are checked against the exact grammar, for a log-probability.
CHECKED_TOKENS = 32
MOST_RIVALS = 8  # The most other tokens that `Odds` lists.
# A token whose logit is further below the best is not listed. It is under a thousandth as likely.
RIVAL_DEPTH = 7.0
# After this many rounds of removing refused tokens, the slow exact mask is computed instead.
QUICK_ROUNDS = 3


def for_sampled(job: Generate, reply: Reply, row: Row, token: int) -> Evidence | None:
    logprob = None if job.top_logprobs is None else _logprob(reply, row, token, job.top_logprobs)
    odds = _odds(reply, row, token) if job.confidence and reply.masked else None
    return Evidence(logprob, odds) if logprob or odds else None


def for_forced(job: Generate, piece: bytes) -> Evidence | None:
    """A forced token had no alternative, so its log-probability is 0."""
    if job.top_logprobs is None:
        return None
    return Evidence(Logprob(piece, 0.0, (Logprob(piece, 0.0),)[: job.top_logprobs], forced=True))


def _logprob(reply: Reply, row: Row, token: int, count: int) -> Logprob:
    mask, best = _allowed(reply, row, CHECKED_TOKENS if reply.masked else count)
    scores, pieces = masked_logprobs(row, mask), reply.vocabulary.pieces
    top = tuple(Logprob(pieces[each], float(scores[each])) for each in best[:count])
    return Logprob(pieces[token], float(scores[token]), top)


def _odds(reply: Reply, row: Row, token: int) -> Odds:
    mask, best = _allowed(reply, row, MOST_RIVALS, RIVAL_DEPTH)
    allowed, everything = log_mass(row, mask), log_mass(row, None)
    with row.lock:
        shares = {each: min(exp(row.logits.item(each) - allowed), 1.0) for each in (token, *best)}
    return Odds(shares.pop(token), min(exp(allowed - everything), 1.0), tuple(shares.items()))


def _allowed(
    reply: Reply, row: Row, count: int, depth: float = inf
) -> tuple[Mask | None, list[int]]:
    """Return the mask and its `count` likeliest tokens, after removing any that are refused."""
    mask, rounds = reply.mask(), 0
    while True:
        best = likeliest(row, mask, count, depth)
        if not mask or not (refused := [each for each in best if not reply.allows(each)]):
            return mask, best
        rounds += 1
        mask = reply.exact_mask() if rounds == QUICK_ROUNDS else mask.without(refused)

"""What a row of logits says about the token that was drawn from it, for the jobs that ask."""

from math import exp, inf

from gramway.engine.choosing.logprobs import likeliest, log_mass, masked_logprobs
from gramway.engine.choosing.mask import Mask
from gramway.engine.logits import Row
from gramway.engine.reply.reply import Reply
from gramway.engine.reply.transcript import Evidence
from gramway.protocol import Generate, Logprob, Odds

EXAMINED = 32  # Of the likeliest tokens, so many must be allowed for a log-probability to be good.
RIVALS = 8  # The most other tokens that the odds list,
FAINT = 7.0  # and how far below the best one's their logits may be: about a thousandth as likely.
ROUNDS = 3  # Of taking refused tokens out, before the exact grammar's slow mask is asked for.


def weigh(job: Generate, reply: Reply, row: Row, token: int) -> Evidence | None:
    logprob = None if job.top_logprobs is None else _logprob(reply, row, token, job.top_logprobs)
    odds = _odds(reply, row, token) if job.confidence and reply.masked else None
    return Evidence(logprob, odds) if logprob or odds else None


def certain(job: Generate, piece: bytes) -> Evidence | None:
    """For a forced token."""
    if job.top_logprobs is None:
        return None
    return Evidence(Logprob(piece, 0.0, (Logprob(piece, 0.0),)[: job.top_logprobs], forced=True))


def _logprob(reply: Reply, row: Row, token: int, count: int) -> Logprob:
    mask, best = _allowed(reply, row, EXAMINED if reply.masked else count)
    scores, pieces = masked_logprobs(row, mask), reply.vocabulary.pieces
    top = tuple(Logprob(pieces[each], float(scores[each])) for each in best[:count])
    return Logprob(pieces[token], float(scores[token]), top)


def _odds(reply: Reply, row: Row, token: int) -> Odds:
    mask, best = _allowed(reply, row, RIVALS, FAINT)
    allowed, everything = log_mass(row, mask), log_mass(row, None)
    with row.lock:
        shares = {each: min(exp(row.logits.item(each) - allowed), 1.0) for each in (token, *best)}
    return Odds(shares.pop(token), min(exp(allowed - everything), 1.0), tuple(shares.items()))


def _allowed(
    reply: Reply, row: Row, count: int, depth: float = inf
) -> tuple[Mask | None, list[int]]:
    """A mask whose likeliest tokens may all really come next, and those tokens."""
    mask, rounds = reply.mask(), 0
    while True:
        best = likeliest(row, mask, count, depth)
        if not mask or not (refused := [each for each in best if not reply.allows(each)]):
            return mask, best
        rounds += 1
        mask = reply.exact_mask() if rounds == ROUNDS else mask.without(refused)

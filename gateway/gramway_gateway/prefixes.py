"""Hash the start of a job's prompt, so that the job can go to a worker that has it cached."""

from hashlib import blake2b

import msgspec

from gramway.protocol import Decide, Generate, Job


def prefix_of(job: Job, owner: str, cache_key: object) -> str:
    """The hash, or "" if the job has nothing worth caching. It differs between owners."""
    if not (start := cache_key or _opening(job)):
        return ""
    return blake2b(msgspec.json.encode([owner, start]), digest_size=12).hexdigest()


def _opening(job: Job) -> object:
    """The start that stays the same across a conversation, or across questions about one text."""
    if isinstance(job, Decide):
        return [image.data for image in job.images] or job.state
    if not isinstance(job, Generate):
        return None
    opening: list[object] = []
    for turn in job.turns:
        opening.append([image.data for image in turn.images] or turn.text)
        if turn.role != "system":
            break
    return opening

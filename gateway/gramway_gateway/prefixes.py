"""Name the start of a job's prompt, so that the job can go to the worker that has read it."""

from hashlib import blake2b

import msgspec

from gramway.protocol import Decide, Generate, Job


def prefix_of(job: Job, owner: str, cache_key: object) -> str:
    """It is empty for a job that leaves nothing worth finding. No two owners share one."""
    if not (start := cache_key or _opening(job)):
        return ""
    return blake2b(msgspec.json.encode([owner, start]), digest_size=12).hexdigest()


def _opening(job: Job) -> object:
    """What stays the same through a conversation, or through several questions about one thing."""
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

"""A Completions request, and the job that it asks for."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta
from msgspec.structs import asdict, replace

from gramway.errors import Code, GramwayError
from gramway.protocol import Complete, Kind
from gramway_gateway.chat.request import StreamOptions
from gramway_gateway.generation import Count, Generating
from gramway_gateway.prompts import Prompts, listed
from gramway_gateway.refusals import invalid, refuse_unless_harmless
from gramway_gateway.settings import Rules

DEFAULT_MAX_TOKENS = 16  # OpenAI's. An answer under a constraint has no default limit.

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "suffix": ("",),
    "add_special_tokens": (True,),
    **dict.fromkeys(("prompt_logprobs", "truncate_prompt_tokens", "top_logprobs"), ()),
    # These need a chat template.
    "tools": ([],),
    "schema_in_prompt": (False,),
    "chat_template_kwargs": ({},),
    "reasoning_effort": ("none",),
    "reasoning": (),
    **dict.fromkeys(
        ("thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"), (-1,)
    ),
}


class CompletionRequest(Generating, kw_only=True):
    kind: ClassVar[Kind | None] = "completions"

    prompt: Prompts
    stream_options: StreamOptions | None = None
    max_tokens: Count | None = None
    n: Annotated[int, Meta(ge=1)] | None = None
    echo: bool | None = None
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    # Not supported, unless set to a value that changes nothing. The last three are vLLM's.
    suffix: Any = None
    best_of: int | None = None
    add_special_tokens: bool | None = None
    prompt_logprobs: Any = None
    truncate_prompt_tokens: Any = None

    @property
    def turns_field(self) -> str:
        return "prompt"

    def job(self, rules: Rules) -> Complete:
        prompts, n = listed(self.prompt, "prompt"), self.n or 1
        refuse_unless_harmless(self, _UNSUPPORTED | {"best_of": (1, n)})
        if n > (most := rules.limits.max_n):
            raise GramwayError(Code.LIMIT_EXCEEDED, f"n may be at most {most} (--max-n).", "n")
        if len(prompts) * n > (most := rules.limits.max_prompts):
            message = f"A request may have at most {most} prompts, times n (--max-prompts)."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "prompt")
        only_echoes = self.max_tokens == 0
        if only_echoes and not self.echo:
            raise invalid("max_tokens", "must be at least 1, unless echo is true")
        asked = replace(self, max_tokens=self.max_tokens or None)  # Other APIs refuse 0.
        job = asked.generate(rules, (), "max_tokens", logprobs=False)
        if only_echoes or (self.max_tokens is None and not job.constraint):
            job = replace(job, max_tokens=0 if only_echoes else DEFAULT_MAX_TOKENS)
        job = replace(job, n=n, top_logprobs=self.logprobs)
        return Complete(**asdict(job), prompts=prompts, echo=bool(self.echo))

"""Prefix-aware routing: send a job to the worker that has the start of its prompt cached.

For each model, a table says which worker last ran a job with each prefix, and how long that prompt
was. The next job with that prefix is reserved for that worker, but only for as long as reading the
prompt again would take. The shorter of the two prompts is used for that estimate.
"""

MOST_PREFIXES = 10_000  # For each model. The least recently used are forgotten.
LIFETIME_MS = 3_600_000

# Lua that must come after `PRESENCE` in a script.
PREFERRING = f"""
local function prefixes(model) return 'gramway:prefixes:' .. model, 'gramway:used:' .. model end
local function note_prefix(model, prefix, worker, tokens)
  local holders, used = prefixes(model)
  redis.call('HSET', holders, prefix, worker .. ' ' .. tokens)
  redis.call('ZADD', used, now, prefix)
  if redis.call('ZCARD', used) > {MOST_PREFIXES} then
    redis.call('HDEL', holders, redis.call('ZPOPMIN', used)[1])
  end
  for _, key in ipairs({{holders, used}}) do redis.call('PEXPIRE', key, {LIFETIME_MS}) end
end
-- The worker that holds a prefix, and the milliseconds that reading it would take.
local function holder_of(model, prefix, most_tokens)
  local entry = prefix ~= '' and redis.call('HGET', (prefixes(model)), prefix)
  local worker, tokens = string.match(entry or '', '(%S+) (%d+)')
  if not (worker and is_serving(worker)) then return '', 0 end
  local pace = redis.call('HGET', worker_key(worker), 'seconds_per_token')
  return worker, math.floor(math.min(tokens, most_tokens) * pace * 1000)
end
"""

"""The Lua that keeps a job's record, its events and its place in a queue consistent.

A record lives only while a gateway renews it. A worker holds it under a lease, and may append
events only while it does. All times come from Redis's clock. A job is also in two sorted sets,
scored by when it would expire: its model's waiting jobs (until it starts), and its owner's open
jobs.

A job whose worker is lost is queued again. It may be the job that killed the worker, so it gets
*marks*. Many jobs share a worker, so one death proves little. After two deaths the job is a
*suspect*, and runs alone. If that worker dies too, the job fails. A worker that only stops renewing
counts as half a death, since a job seldom causes that.
"""

from gramway.bus.connection import EVEN_IF_FULL
from gramway.bus.preference import PREFERRING
from gramway.bus.presence import PRESENCE
from gramway.bus.queue import QUEUEING, SUSPECT, TRIAL_MS

LIFETIME_MS = 15_000
LEASE_MS = 3_000
SILENCE, DEATH = 1, 2  # The marks for a worker that stops renewing, and for one that dies.
SUSPICION, GUILT = 3, 6  # The marks at which a job runs alone, and at which it fails.
IDLE_FIRST_MS = 100  # For this long, only an idle worker may take a suspect job.
PREFLIGHT_WAIT_MS = 20  # The most that a job waits for its preferred worker to do its preflight.
# How long a job that gave up a slot in order to compile stays reserved for the same worker.
TURN_WAIT_MS = 1_000
LARGEST_PUSH = 16_384  # Bytes. A larger event is announced to the gateway without its content.

_PRELUDE = f"""{PRESENCE}{QUEUEING}{PREFERRING}
local LIFETIME, LEASE = {LIFETIME_MS}, {LEASE_MS}
local function record(id) return 'gramway:job:' .. id end
local function events(id) return 'gramway:events:' .. id end
local function waiting(model) return 'gramway:waiting:' .. model end
local function open(owner) return 'gramway:open:' .. owner end
local function get(id, ...) return unpack(redis.call('HMGET', record(id), ...)) end
local function count(set)
  redis.call('ZREMRANGEBYSCORE', set, '-inf', now)
  return redis.call('ZCARD', set)
end
local function join(set, id)
  redis.call('ZADD', set, now + LIFETIME, id)
  redis.call('PEXPIRE', set, LIFETIME)
end
-- Each attempt has an entry of its own, so that arq's lock on an earlier one can't hold it up.
-- For `wait` milliseconds, only `worker` may take it.
local function queue_for(id, stage, goes_first, worker, wait)
  local model, owner, pin, call, bulk, marks =
    get(id, 'model', 'owner', 'pin', 'call', 'bulk', 'marks')
  if tonumber(marks) >= {SUSPICION} then worker, wait = '{SUSPECT}', {IDLE_FIRST_MS} end
  local queue = 'gramway:' .. stage .. ':' .. model
  local attempt = redis.call('HINCRBY', record(id), 'attempt', 1)
  local entry = string.format('%s:%d:%s:%d:%s', id, attempt, worker or '', now + (wait or 0), pin)
  redis.call('HDEL', record(id), 'holder', 'lease')
  redis.call('HSET', record(id), 'stage', stage, 'queue', queue, 'entry', entry)
  enqueue(queue, entry, call, owner, bulk, goes_first)
  expire(queue, entry, owner, bulk, LIFETIME)
  join(waiting(model), id)
end
-- Take a job from its queue or its worker. Only its gateway can queue it again.
local function set_aside(id)
  local owner, model, queue, entry, bulk = get(id, 'owner', 'model', 'queue', 'entry', 'bulk')
  if entry then dequeue(queue, entry, owner, bulk) end
  if model then
    redis.call('ZREM', waiting(model), id)
    redis.call('ZREM', open(owner), id)
  end
  redis.call('HDEL', record(id), 'entry', 'holder', 'lease')
end
"""

# The rate limit is a token bucket that holds one minute's requests. It is stored as the time at
# which the bucket will be full again.
_CHARGE = """
if rate > 0 then
  local key = 'gramway:rate:' .. owner
  local full = math.max(tonumber(redis.call('GET', key)) or 0, now) + 60000 / rate
  if full - now > 60001 then return {'rate', math.ceil(full - now - 60000)} end
  redis.call('SET', key, string.format('%.3f', full), 'PX', math.ceil(full - now) + 1)
end
"""

# Admits a request that has no job yet. Called again with no limits, it renews the request.
ADMIT = f"""#!lua
{_PRELUDE}
local id, owner, most_open, rate = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
if most_open > 0 and count(open(owner)) >= most_open then return {{'concurrency', 0}} end
{_CHARGE}
join(open(owner), id)
"""

CREATE = f"""#!lua
{_PRELUDE}
local id, model, owner = unpack(ARGV, 1, 3)
local most_waiting, most_open, rate = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
if redis.call('EXISTS', record(id)) == 1 then return nil end
if most_open > 0 and count(open(owner)) >= most_open then return {{'concurrency', 0}} end
if count(waiting(model)) >= most_waiting then return {{'queue', 0}} end
{_CHARGE}
redis.call('HSET', record(id), 'model', model, 'owner', owner, 'marks', 0, unpack(ARGV, 7))
redis.call('PEXPIRE', record(id), LIFETIME)
join(open(owner), id)
local worker, wait = holder_of(model, get(id, 'prefix'), math.huge)
queue_for(id, 'preflight', false, worker, math.min(wait, {PREFLIGHT_WAIT_MS}))
"""

# Renews jobs for their gateway, and requeues those whose worker is lost. Takes a witness (see
# `presence`) and job ids, and returns each job's `Standing`.
KEEP = f"""{EVEN_IF_FULL}
{_PRELUDE}
local leases_count, has_died = take_stock(table.remove(ARGV, 1))
local function keep(id)
  if redis.call('PEXPIRE', record(id), LIFETIME) == 0 then return 'gone' end
  redis.call('PEXPIRE', events(id), LIFETIME)
  local owner, model, stage, queue, entry, bulk, lease, worker, ended =
    get(id, 'owner', 'model', 'stage', 'queue', 'entry', 'bulk', 'lease', 'worker', 'ended')
  join(open(owner), id)
  if ended then return ended == 'lost' and 'lost' or 'ended' end
  -- arq drops an entry whose claim failed.
  if entry and redis.call('ZSCORE', queue, entry) then
    expire(queue, entry, owner, bulk, LIFETIME)
    join(waiting(model), id)
    return 'queued'
  end
  if not lease then
    queue_for(id, stage, true)
    return 'queued'
  end
  local died = has_died(worker_key(worker))
  if not died and (tonumber(lease) >= now or not leases_count) then return 'held' end
  local holder, alone = get(id, 'holder', 'alone')
  local marks = redis.call('HINCRBY', record(id), 'marks', died and {DEATH} or {SILENCE})
  if marks >= {GUILT} and alone == holder then
    redis.call('HSET', record(id), 'holder', '', 'ended', 'lost')
    return 'lost'
  end
  queue_for(id, stage, true)
  return 'queued', math.max(now - lease + LEASE, 1)
end
local found = {{}}
for i, id in ipairs(ARGV) do
  local state, silence = keep(id)
  found[i] = {{state, redis.call('XLEN', events(id)), silence or 0}}
end
return found
"""

WITHDRAW = f"""{EVEN_IF_FULL}
{_PRELUDE}
set_aside(ARGV[1])
redis.call('DEL', record(ARGV[1]), events(ARGV[1]))
"""

DEPTH = f"""{EVEN_IF_FULL}
{_PRELUDE}
return count(waiting(ARGV[1]))
"""

# Takes ids, and gives those that are in a queue.
QUEUED = """#!lua flags=no-writes
local found = {}
for _, id in ipairs(ARGV) do
  if redis.call('HEXISTS', 'gramway:job:' .. id, 'entry') == 1 then found[#found + 1] = id end
end
return found
"""

# A job is an orphan if its gateway has died. A gateway that lost only its subscription is not dead:
# it still renews a key with the same name as its channel.
_ORPHANS = """
local _, has_died = take_stock(table.remove(ARGV, 1))
local function is_orphan(channel)
  return has_died(channel) and redis.call('EXISTS', channel) == 0
end
"""

CLAIM = f"""{EVEN_IF_FULL}
{_PRELUDE}{_ORPHANS}
local id, wanted, holder, worker = unpack(ARGV)
local model, owner, stage, queue, entry, bulk, channel, marks, prefix, tokens = get(
  id, 'model', 'owner', 'stage', 'queue', 'entry', 'bulk', 'channel', 'marks', 'prefix', 'tokens')
if entry ~= wanted then return nil end
if is_orphan(channel) then return set_aside(id) end
dequeue(queue, entry, owner, bulk)
if stage == 'decode' then
  redis.call('ZREM', waiting(model), id)
  redis.call('HSET', record(id), 'had_slot', 1)
  if prefix ~= '' and tokens ~= '0' then note_prefix(model, prefix, worker, tokens) end
end
if tonumber(marks) >= {SUSPICION} then
  redis.call('SET', 'gramway:trial:' .. model, worker, 'PX', {TRIAL_MS})
end
redis.call('HDEL', record(id), 'entry')
redis.call('HSET', record(id), 'holder', holder, 'worker', worker, 'lease', now + LEASE)
local job, trace = get(id, 'job', 'trace')
return {{job, redis.call('XLEN', events(id)), trace, tonumber(marks)}}
"""

RENEW = f"""{EVEN_IF_FULL}
{_PRELUDE}{_ORPHANS}
local function renew(id, holder)
  local current, channel = get(id, 'holder', 'channel')
  if current ~= holder then return 0 end
  if is_orphan(channel) then
    set_aside(id)
    return 0
  end
  redis.call('HSET', record(id), 'lease', now + LEASE)
  return 1
end
local held = {{}}
for i = 1, #ARGV, 2 do held[#held + 1] = renew(ARGV[i], ARGV[i + 1]) end
return held
"""

# Sets a field of a job that is still held.
NOTE = f"""{EVEN_IF_FULL}
{_PRELUDE}
local id, holder, field, value = unpack(ARGV)
if get(id, 'holder') == holder then redis.call('HSET', record(id), field, value) end
"""

HAND_OVER = f"""{EVEN_IF_FULL}
{_PRELUDE}
local current, ended, stage = get(ARGV[1], 'holder', 'ended', 'stage')
if current == ARGV[2] and not ended then queue_for(ARGV[1], stage, true) end
"""

# Moves a job to the compile queue or the decode queue.
#
# For decoding, the job is reserved for the worker that prepared it, for as long as preparing took,
# unless the worker that has its prefix cached would save more time. A job that has already had a
# slot goes to the front of the queue.
#
# A job that gave up a slot because it had no turn to compile waits for a turn on the same worker.
# Otherwise a full worker that has the constraint cached would send it straight back, over and over.
PASS_ON = f"""{EVEN_IF_FULL}
{_PRELUDE}
local id, holder, stage, tokens, spent = unpack(ARGV)
local current, worker, model, prefix, had_slot =
  get(id, 'holder', 'worker', 'model', 'prefix', 'had_slot')
if current ~= holder then return end
if stage == 'compile' then
  local has_started = redis.call('XLEN', events(id)) > 1
  return queue_for(id, stage, has_started, worker, had_slot and {TURN_WAIT_MS} or 0)
end
redis.call('HSET', record(id), 'tokens', tokens)
local preferred, wait = holder_of(model, had_slot and '' or prefix, tokens)
if wait <= tonumber(spent) then preferred, wait = worker, tonumber(spent) end
queue_for(id, stage, had_slot, preferred, wait)
"""

# An event's number is its id in the stream, so a repeated call appends nothing twice. Each gateway
# is pushed its events in one message, as a MessagePack array.
APPEND = f"""{EVEN_IF_FULL}
{_PRELUDE}
local held, pushes = {{}}, {{}}
for i, head in ipairs(cmsgpack.unpack(ARGV[1])) do
  local id, holder, number, kind = unpack(head)
  local current, channel, live = get(id, 'holder', 'channel', 'live')
  held[i] = current == holder and 1 or 0
  if held[i] == 1 then
    local entry = ARGV[i + 1]
    redis.pcall('XADD', events(id), '0-' .. number, 'entry', entry)
    if kind ~= 'step' then redis.call('PEXPIRE', events(id), LIFETIME) end
    if kind == 'last' then redis.call('HSET', record(id), 'ended', 1) end
    if kind ~= 'step' or live == '1' then
      pushes[channel] = pushes[channel] or {{}}
      if #entry > {LARGEST_PUSH} then entry = cmsgpack.pack({{id, number, holder}}) end
      table.insert(pushes[channel], entry)
    end
  end
end
for channel, entries in pairs(pushes) do
  redis.call('PUBLISH', channel, struct.pack('>BI4', 0xdd, #entries) .. table.concat(entries))
end
return held
"""

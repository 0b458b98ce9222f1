"""The Lua that keeps a job's record, its events and its place in a queue consistent.

A record lives only while a gateway renews it. A worker holds it under a lease, and may append only
while it does. All times are Redis's own. A job is also a member of two sorted sets, scored by when
it would expire: its model's waiting jobs, until it is started, and its owner's open ones.
"""

from gramway.bus.queue import QUEUEING

LIFETIME_MS = 15_000
LEASE_MS = 3_000
MOST_LAPSES = 2
LARGEST_PUSH = 16_384  # Bytes. Of a larger event, the gateway is only told.

_PRELUDE = f"""{QUEUEING}
local LIFETIME, LEASE = {LIFETIME_MS}, {LEASE_MS}
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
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
local function queue_for(id, stage)
  local model, pin, call, created, bulk = get(id, 'model', 'pin', 'call', 'created', 'bulk')
  local queue = 'gramway:' .. stage .. ':' .. model
  local entry = id .. ':' .. redis.call('HINCRBY', record(id), 'attempt', 1) .. ':' .. pin
  redis.call('HDEL', record(id), 'holder', 'lease')
  redis.call('HSET', record(id), 'stage', stage, 'queue', queue, 'entry', entry)
  enqueue(queue, entry, call, created, bulk == '1')
  expire(queue, entry, LIFETIME)
  join(waiting(model), id)
end
"""

# The rate is a bucket that holds a minute's requests, kept as the time at which it is full again.
_CHARGE = """
if rate > 0 then
  local key = 'gramway:rate:' .. owner
  local full = math.max(tonumber(redis.call('GET', key)) or 0, now) + 60000 / rate
  if full - now > 60001 then return {'rate', math.ceil(full - now - 60000)} end
  redis.call('SET', key, string.format('%.3f', full), 'PX', math.ceil(full - now) + 1)
end
"""

# For a request that has no job yet. Run again with no limits, it renews the request's place.
ADMIT = f"""{_PRELUDE}
local id, owner, most_open, rate = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
if most_open > 0 and count(open(owner)) >= most_open then return {{'concurrency', 0}} end
{_CHARGE}
join(open(owner), id)
"""

CREATE = f"""{_PRELUDE}
local id, model, owner = unpack(ARGV, 1, 3)
local most_waiting, most_open, rate = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
if redis.call('EXISTS', record(id)) == 1 then return nil end
if most_open > 0 and count(open(owner)) >= most_open then return {{'concurrency', 0}} end
if count(waiting(model)) >= most_waiting then return {{'queue', 0}} end
{_CHARGE}
redis.call('HSET', record(id), 'model', model, 'owner', owner, 'created', now, unpack(ARGV, 7))
redis.call('PEXPIRE', record(id), LIFETIME)
join(open(owner), id)
queue_for(id, 'preflight')
"""

# Takes ids, and gives each job's `Standing`.
KEEP = f"""{_PRELUDE}
local function keep(id)
  if redis.call('PEXPIRE', record(id), LIFETIME) == 0 then return 'gone' end
  redis.call('PEXPIRE', events(id), LIFETIME)
  local owner, model, stage, queue, entry, lease, ended =
    get(id, 'owner', 'model', 'stage', 'queue', 'entry', 'lease', 'ended')
  join(open(owner), id)
  if ended then return 'ended' end
  if entry then
    expire(queue, entry, LIFETIME)
    join(waiting(model), id)
    -- arq drops an entry whose claim failed.
    if not redis.call('ZSCORE', queue, entry) then queue_for(id, stage) end
    return 'queued'
  end
  if tonumber(lease) >= now then return 'held' end
  redis.call('HDEL', record(id), 'holder')
  if redis.call('HINCRBY', record(id), 'lapses', 1) >= {MOST_LAPSES} then return 'lost' end
  queue_for(id, stage)
  return 'queued', now - lease + LEASE
end
local found = {{}}
for i, id in ipairs(ARGV) do
  local state, silence = keep(id)
  found[i] = {{state, redis.call('XLEN', events(id)), silence or 0}}
end
return found
"""

WITHDRAW = f"""{_PRELUDE}
local id = ARGV[1]
local owner, model, queue, entry = get(id, 'owner', 'model', 'queue', 'entry')
if entry then dequeue(queue, entry) end
if model then
  redis.call('ZREM', waiting(model), id)
  redis.call('ZREM', open(owner), id)
end
redis.call('DEL', record(id), events(id))
"""

DEPTH = f"""{_PRELUDE}
return count(waiting(ARGV[1]))
"""

CLAIM = f"""{_PRELUDE}
local id, wanted, holder = unpack(ARGV)
local job, model, stage, queue, entry = get(id, 'job', 'model', 'stage', 'queue', 'entry')
if entry ~= wanted then return nil end
dequeue(queue, entry)
if stage == 'decode' then redis.call('ZREM', waiting(model), id) end
redis.call('HDEL', record(id), 'entry')
redis.call('HSET', record(id), 'holder', holder, 'lease', now + LEASE)
return {{job, redis.call('XLEN', events(id)), (get(id, 'trace'))}}
"""

RENEW = f"""{_PRELUDE}
local held = {{}}
for i = 1, #ARGV, 2 do
  held[#held + 1] = get(ARGV[i], 'holder') == ARGV[i + 1] and 1 or 0
  if held[#held] == 1 then redis.call('HSET', record(ARGV[i]), 'lease', now + LEASE) end
end
return held
"""

REQUEUE = f"""{_PRELUDE}
local id, holder, stage = unpack(ARGV)
local current, ended, same = get(id, 'holder', 'ended', 'stage')
if current == holder and not ended then queue_for(id, stage or same) end
"""

# An entry has its number for an id, so sending it twice appends it once. Each gateway is sent its
# entries in one message, as a MessagePack array.
APPEND = f"""{_PRELUDE}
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

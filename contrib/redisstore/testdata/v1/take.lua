-- Charges every limit in KEYS, or none. ARGV is an 8-byte id for the request and
-- then, for each limit, its count less the cost, the cost and the window. The
-- reply is each limit's wait and use. Times are in microseconds, which Lua's
-- numbers hold exactly.
--
-- A limit is a list of slots, oldest first. Charges within 1/1024 of a window
-- share a slot and count from its end, which bounds the list whatever the count
-- and errs only towards waiting. A closed slot is "expiry amount". The last slot
-- is open and is all that most requests touch. Its columns are fixed, as they
-- are quicker to cut than to match:
--
--   1-16    the sooner of the next two
--   17-32   when it closes
--   33-48   when the oldest slot expires
--   49-64   the sum of the closed slots
--   65-192  the ids of the last 16 requests that were charged
--   193-    the sum of all slots
local call, sub, tonumber = redis.call, string.sub, tonumber
local time = call('TIME')
local now, id = time[1] * 1000000 + time[2], ARGV[1]

-- Passes over the closed slots that expire by the given time, and then over more
-- until the given amount is freed. Returns how many, their sum, the expiry of the
-- last of them and that of the next. Returns nothing if a slot is unreadable.
local function pass(key, by, amount)
  local n, sum, step, latest = 0, 0, 2, nil
  while true do
    local slots = redis.call('LRANGE', key, string.format('%d', n), string.format('%d', n + step - 1))
    if #slots == 0 then return end
    for i = 1, #slots do
      if #slots[i] > 192 then return n, sum, latest end
      local expiry, held = string.match(slots[i], '^(%d+) (%d+)$')
      if not expiry then return end
      expiry = expiry + 0
      if expiry > by and sum >= amount then return n, sum, latest, expiry end
      n, sum, latest = n + 1, sum + held, expiry
    end
    step = step * 4
  end
end

-- Brings a limit up to the present, and returns its open slot and its use.
-- One that is missing or unreadable starts afresh.
local function advance(key, open, window, now)
  local call, sub, format, tonumber = redis.call, string.sub, string.format, tonumber
  local closes, oldest, closed = tonumber(sub(open, 17, 32)), tonumber(sub(open, 33, 48)), tonumber(sub(open, 49, 64))
  local ids, used, expired, freed, _ = sub(open, 65, 192), tonumber(sub(open, 193)), 0, 0, nil
  local readable = closes and oldest and closed and used and closes + window > now
  if readable and oldest <= now then
    expired, freed, _, oldest = pass(key, now, 0)
    readable = expired and freed <= closed
  end
  if readable and closed <= used then
    if expired > 0 then call('LTRIM', key, format('%d', expired), '-1') end
    closed, used = closed - freed, used - freed
  else
    call('DEL', key)
    call('RPUSH', key, '')
    closes, closed, ids, used = 0, 0, string.rep('.', 128), 0
  end
  local closing = closes <= now and used > closed
  if closed == 0 then oldest = used > 0 and closes + window end
  if closing then call('LSET', key, '-1', format('%d %d', closes + window, used - closed)) end
  if closes <= now then closes, closed = now + math.ceil(window / 1024), used end
  oldest = oldest or closes + window
  open = format('%16d%16d%16d%16d%s%d', math.min(closes, oldest), closes, oldest, closed, ids, used)
  if closing then call('RPUSH', key, open) else call('LSET', key, '-1', open) end
  call('PEXPIRE', key, format('%d', math.ceil((closes + window - now) / 1000) + 1000))
  return open, used
end

local reply, opens, fits, repeated = {0, 0}, {''}, true, false
for i = 1, #KEYS do
  local key, room = KEYS[i], ARGV[3 * i - 1] + 0
  local open = redis.pcall('LINDEX', key, '-1')
  if type(open) ~= 'string' then open = '' end
  local due, used, wait = tonumber(sub(open, 1, 16)), tonumber(sub(open, 193)), 0
  if not (due and used and now < due) then
    open, used = advance(key, open, ARGV[3 * i + 1] + 0, now)
  end
  if string.find(open, id, 65, true) then
    repeated = true -- The client lost the reply and sent the request again.
  elseif used > room then
    local window, at = ARGV[3 * i + 1] + 0, tonumber(sub(open, 33, 48))
    if used - room > 1 then -- Any slot frees at least 1.
      local _, freed, latest = pass(key, 0, used - room)
      at = freed and (freed >= used - room and latest or (tonumber(sub(open, 17, 32)) or 0) + window)
    end
    -- A clock that was set far back must not block the limit until it catches up.
    if at and at > now and at - now < 2 * window + 1000000 then
      wait, fits = at - now, false
    else
      open, used = advance(key, '', window, now)
    end
  end
  opens[i], reply[2 * i - 1], reply[2 * i] = open, wait, used
end

for i = 1, #KEYS do
  if repeated then
    reply[2 * i - 1] = 0
  elseif fits then
    local open, used = opens[i], reply[2 * i] + ARGV[3 * i]
    call('LSET', KEYS[i], '-1', sub(open, 1, 64) .. id .. sub(open, 65, 184) .. string.format('%d', used))
    reply[2 * i] = used
  end
end
return reply

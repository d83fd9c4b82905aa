-- Charges every limit in KEYS, or none. Times are in microseconds, which Lua's
-- numbers hold exactly. ARGV is:
--
--   an 8-byte id for the request;
--   1 if Redis evicts the keys that expire soonest, 0 if not, or -1 if unknown;
--   for each limit: its count less the cost, the cost, the window, the use that
--   the client last saw, and for how much longer that use counts.
--
-- The reply is each limit's wait and use. If the script looked up how Redis evicts,
-- two more numbers follow: what it found, and which limit it found lost, or 0.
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
local evicts, lookedUp, lost = ARGV[2] + 0, false, 0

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

-- Reads a column. Returns nothing unless it holds a number that we could have written.
local function column(open, from, to)
  local n = tonumber(sub(open, from, to))
  if n and n >= 0 and n <= 2 ^ 53 and n % 1 == 0 then return n end
end

-- Brings the i-th limit up to the present, and returns its open slot and its use.
-- One that is missing or unreadable starts again from what the client last saw.
local function advance(i, open, afresh)
  local format, key, window = string.format, KEYS[i], ARGV[5 * i] + 0
  local closes, oldest, closed = column(open, 17, 32), column(open, 33, 48), column(open, 49, 64)
  local ids, used, expired, freed, _ = sub(open, 65, 192), column(open, 193), 0, 0, nil
  local readable = closes and oldest and closed and used and closed <= used
  afresh = afresh or readable and closes + window <= now
  if readable and not afresh and oldest <= now then
    expired, freed, _, oldest = pass(key, now, 0)
    readable = expired and freed <= closed
  end
  if not lookedUp and (evicts < 0 or not readable) then
    local info = redis.pcall('INFO', 'memory') -- An ACL may forbid it.
    evicts, lookedUp = type(info) == 'string' and string.find(info, 'policy:volatile-ttl', 1, true) and 1 or 0, true
  end
  if readable and not afresh then
    if expired > 0 then call('LTRIM', key, format('%d', expired), '-1') end
    closed, used = closed - freed, used - freed
  else
    local existed = call('DEL', key) > 0
    used = afresh and 0 or ARGV[5 * i + 1] + 0
    if not afresh and (existed or used > 0) then lost = i end
    closes, oldest, closed, ids = 0, now + ARGV[5 * i + 2], used, string.rep('.', 128)
    if used > 0 then call('RPUSH', key, format('%d %d', oldest, used)) end
    call('RPUSH', key, '')
  end
  local closing = closes <= now and used > closed
  if closed == 0 then oldest = used > 0 and closes + window end
  if closing then call('LSET', key, '-1', format('%d %d', closes + window, used - closed)) end
  if closes <= now then closes, closed = now + math.ceil(window / 1024), used end
  oldest = oldest or closes + window
  open = format('%16d%16d%16d%16d%s%d', math.min(closes, oldest), closes, oldest, closed, ids, used)
  if closing then call('RPUSH', key, open) else call('LSET', key, '-1', open) end
  -- A year more puts the key behind cached values in the order of eviction.
  local spare = evicts > 0 and 365 * 86400000 or 1000
  call('PEXPIRE', key, format('%d', math.ceil((closes + window - now) / 1000) + spare))
  return open, used
end

local reply, opens, fits, repeated = {0, 0}, {''}, true, false
for i = 1, #KEYS do
  local key, room = KEYS[i], ARGV[5 * i - 2] + 0
  local open = redis.pcall('LINDEX', key, '-1')
  if type(open) ~= 'string' then open = '' end
  local due, used, wait = column(open, 1, 16), column(open, 193), 0
  if not (due and used and now < due) then open, used = advance(i, open) end
  if string.find(open, id, 65, true) then
    repeated = true -- The client lost the reply and sent the request again.
  else
    for _ = 1, 2 do -- The second time, the limit has just been written anew.
      if used <= room then break end
      local window, at = ARGV[5 * i] + 0, column(open, 33, 48)
      if used - room > 1 then -- Any slot frees at least 1.
        local _, freed, latest = pass(key, 0, used - room)
        at = freed and (freed >= used - room and latest or (column(open, 17, 32) or 0) + window)
      end
      -- A clock that was set far back must not block the limit until it catches up.
      local setBack = at and at - now >= 2 * window + 1000000
      if at and at > now and not setBack then
        wait, fits = at - now, false
        break
      end
      open, used = advance(i, '', setBack)
    end
  end
  opens[i], reply[2 * i - 1], reply[2 * i] = open, wait, used
end

for i = 1, #KEYS do
  if repeated then
    reply[2 * i - 1] = 0
  elseif fits then
    local open, used = opens[i], reply[2 * i] + ARGV[5 * i - 1]
    call('LSET', KEYS[i], '-1', sub(open, 1, 64) .. id .. sub(open, 65, 184) .. string.format('%d', used))
    reply[2 * i] = used
  end
end
if lookedUp then reply[2 * #KEYS + 1], reply[2 * #KEYS + 2] = evicts, lost end
return reply

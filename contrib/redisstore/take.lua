-- Charges every limit in KEYS, or none. ARGV is an id for the request and then
-- each limit's count, cost and window. The reply is each limit's wait and use.
-- Times are in microseconds, which Lua's numbers hold exactly.
--
-- A limit is a list of slots, oldest first, each "last amount ". Charges close
-- together share a slot, which expires with the last of them: that bounds the
-- list whatever the count, and errs only towards waiting. The newest slot goes on
-- "first used oldest ids": when it opened, the sum of all slots, a time no later
-- than the oldest slot's, and the latest requests' ids. Most requests need no other.
local SLOTS, ID_BYTES = 1024, 208

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local id = ARGV[1]

-- Drops expired slots from limit's sums and finds the wait until it has room.
-- Returns false if the list makes no sense.
local function scan(key, limit, room, window)
  local index, step, freed = 0, 2, 0
  while true do
    local slots = redis.call('LRANGE', key, index, index + step - 1)
    for _, slot in ipairs(slots) do
      local last, amount = string.match(slot, '^(%d+) (%d+) ')
      if not last then return false end
      last = tonumber(last)
      if last + window <= now then
        limit.expired, limit.used = limit.expired + 1, limit.used - amount
      else
        if index == limit.expired then limit.oldest = last end
        if limit.used <= room then return limit.used >= 0 end
        freed = freed + amount
        if limit.used - freed <= room then
          limit.wait = last + window - now
          return true
        end
      end
      index = index + 1
    end
    if #slots < step then return false end
    step = step * 4
  end
end

-- Returns nothing if the limit is unused, expired or unreadable.
local function read(key, room, window)
  local newest = redis.pcall('LINDEX', key, '-1')
  if type(newest) ~= 'string' then return end
  local _, stop, last, amount, first, used, oldest = string.find(newest, '^(%d+) (%d+) (%d+) (%d+) (%d+) ')
  if not stop then return end
  local limit = {
    last = tonumber(last), amount = tonumber(amount), first = tonumber(first), used = tonumber(used),
    oldest = tonumber(oldest), ids = string.sub(newest, stop + 1), expired = 0, wait = 0,
  }
  -- A clock that was set far back must not block the limit until it catches up.
  if limit.last + window <= now or limit.last - window > now + 1000000 then return end
  if (limit.used <= room and limit.oldest + window > now) or scan(key, limit, room, window) then
    return limit
  end
end

local function newest(limit)
  return string.format('%d %d %d %d %d ', limit.last, limit.amount, limit.first, limit.used, limit.oldest) .. limit.ids
end

local function charge(key, limit, cost, window)
  local width = window / SLOTS
  if limit and now - limit.first <= width then
    if now > limit.last then limit.last = now end
    limit.amount, limit.used = limit.amount + cost, limit.used + cost
    limit.ids = id .. string.sub(limit.ids, 1, ID_BYTES)
    redis.call('LSET', key, '-1', newest(limit))
    return limit.used
  end
  if limit then
    redis.call('LSET', key, '-1', string.format('%d %d ', limit.last, limit.amount))
  else
    redis.call('DEL', key)
    limit = {used = 0, oldest = now, ids = ''}
  end
  limit.first, limit.last, limit.amount, limit.used = now, now, cost, limit.used + cost
  limit.ids = id .. string.sub(limit.ids, 1, ID_BYTES)
  redis.call('RPUSH', key, newest(limit))
  redis.call('PEXPIRE', key, string.format('%d', math.ceil((window + width) / 1000) + 1000))
  return limit.used
end

local limits, fits, repeated = {}, true, false
for i = 1, #KEYS do
  local limit = read(KEYS[i], ARGV[3 * i - 1] - ARGV[3 * i], tonumber(ARGV[3 * i + 1]))
  if limit then
    limits[i] = limit
    fits = fits and limit.wait == 0
    -- A client that lost the reply sends the request again.
    repeated = repeated or string.find(limit.ids, id, 1, true) ~= nil
  end
end

local reply = {}
for i = 1, #KEYS do
  local key, limit = KEYS[i], limits[i]
  local used, wait = limit and limit.used or 0, limit and not repeated and limit.wait or 0
  if fits and not repeated then
    used = charge(key, limit, tonumber(ARGV[3 * i]), tonumber(ARGV[3 * i + 1]))
  elseif limit and limit.expired > 0 then
    redis.call('LSET', key, '-1', newest(limit))
  end
  if limit and limit.expired > 0 then
    redis.call('LTRIM', key, limit.expired, '-1')
  end
  reply[2 * i - 1], reply[2 * i] = wait, used
end
return reply

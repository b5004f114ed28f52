#!lua flags=allow-oom,allow-cross-slot-keys
-- Performs a batch of operations in order, and answers each with one integer.
-- batch.go writes the request and reads the answers.
--
-- A lock is one string: a line for each claim in order of arrival, then a trailer.
--
--   owner state expires since weight capacity client
--   tierlock fence
--
-- The state is w (waits), c (called to take its turn), h (holds) or r (holds, but
-- revoked). A claim is admitted once it fits together with all before it. Those only
-- ever leave, so an admitted claim stays admitted.
--
-- Numbers are joined to strings by format alone: ".." would round them to 14 digits.

local TRY, ACQUIRE, RENEW, RELEASE, RAISE, MARK, BURY, YIELD, REVOKE, LONG = 1, 2, 3, 4, 5, 6, 7, 8, 9, 16
local OK, BUSY, GONE, CAPACITY, BURIED, PAUSED, ELSEWHERE, QUEUED = 0, -1, -2, -3, -4, -5, -6, -10

local PLACE = 5000 -- ms for which a silent waiter keeps its place, at most
local GRAVE = 120000 -- ms for which a request may be on its way
local POLL = 20 -- ms between looks at a lock of other software, which wakes nobody
local CLAIM, TRAILER = '%s %s %d %016d %d %d %s\n', 'tierlock %015d'
local SOLE = 73 -- bytes after the owner in a lock with one claim, an exclusive one

local call, try, unpack = redis.call, redis.pcall, struct.unpack
local find, format, match, sub = string.find, string.format, string.match, string.sub

local request, state = ARGV[1], KEYS[1]
local epoch, fence, pause, client, channel, pos = unpack('<dddc10Hc0', request)
local micros, now, graves, advanced, raised, wakes

local function clock()
  local time = call('TIME')
  micros = time[1] * 1e6 + time[2]
  now = math.floor(micros / 1000)
end

-- Without an epoch the batch does without the server's state; see node.go.
if epoch ~= 0 then
  local s = call('HMGET', state, 'epoch', 'fence', 'paused', 'graves')
  if tonumber(s[1]) ~= epoch then
    return redis.error_reply('STALE the server has lost data')
  end
  clock()
  fence, pause, graves = math.max(fence, tonumber(s[2])), s[3] and s[3] - now or 0, s[4] and s[4] - now > 0
end

-- One fence serves all keys. It follows the clock, as tiered.FenceTick says, and so
-- outlives the data.
local function advance()
  if not now then clock() end
  fence, advanced = math.max(fence + 1, math.floor((micros - 1735689600e6) / 4)), true
end

local function wake(to, owner)
  wakes = wakes or {}
  wakes[to] = wakes[to] or {}
  table.insert(wakes[to], owner)
end

-- Returns the claim that starts at a position, and where the next one does.
local function parse(line, at)
  local _, last, owner, status, expires, since, weight, capacity, to =
    find(line, '^(%S+) (%l) (%d+) (%d+) (%d+) (%d+) (%S+)\n', at)
  if last then
    return {
      owner = owner, status = status, expires = tonumber(expires), since = tonumber(since),
      weight = tonumber(weight), capacity = tonumber(capacity), client = to,
      holds = status == 'h' or status == 'r',
    }, last + 1
  end
end

local function show(c)
  return format(CLAIM, c.owner, c.status, c.expires, c.since, c.weight, c.capacity, c.client)
end

-- Cuts a line in two where the owner's claim is, or at its end if it has no live one.
local function cut(line, owner)
  local at = find('\n' .. line, '\n' .. owner .. ' ', 1, true)
  if not at then return line, nil, '' end
  local c, rest = parse(line, at)
  local before, after = sub(line, 1, at - 1), sub(line, rest)
  if c.expires <= now then return before .. after, nil, '' end
  return before, c, after
end

-- Cuts a line in two where a ticket belongs: behind all holders and earlier tickets.
-- So independent servers put their waiters in the same order.
local function rank(line, ticket, owner)
  local at, c, rest = 1, parse(line, 1)
  while c do
    if c.holds or c.since < ticket or c.since == ticket and c.owner < owner then at = rest end
    c, rest = parse(line, rest)
  end
  return sub(line, 1, at - 1), sub(line, at)
end

-- All live shares in a line have the same capacity, so the first speaks for them.
local function disagrees(line, capacity)
  for expires, other in string.gmatch(line, ' %l (%d+) %d+ %d+ ([1-9]%d*) ') do
    if tonumber(expires) > now then return tonumber(other) ~= capacity end
  end
end

-- Walks the admitted head of a line, and reads no further however many wait. It drops
-- expired claims, calls waiters, and makes the taker, if any, a holder until the given
-- time. It returns the line, when it ends, when its head may next change, and whether
-- the taker holds.
local function admit(line, asker, untilTime)
  local head, used, at, latest, soonest, taken = {}, 0, 1, 0, math.huge, false
  while at <= #line do
    local c, rest = parse(line, at)
    if c.expires > now then
      used = used + (c.capacity == 0 and 2 ^ 31 or c.weight)
      if #head > 0 and used > c.capacity then
        latest = math.max(latest, c.expires, rest <= #line and now + PLACE or 0)
        break
      end
      if c.owner == asker then
        if untilTime then
          c.since, c.status, c.expires, taken = c.holds and c.since or micros, 'h', untilTime, true
        end
      elseif c.status == 'w' then
        c.status = 'c'
        wake(c.client, c.owner)
      end
      head[#head + 1], latest, soonest = show(c), math.max(latest, c.expires), math.min(soonest, c.expires)
    end
    at = rest
  end
  return table.concat(head) .. sub(line, at), latest, soonest, taken
end

local function store(name, last, line, ends)
  if line == '' then
    call('DEL', name)
  else
    call('SET', name, line .. format(TRAILER, last), 'PXAT', format('%d', ends))
  end
end

-- Turns the reply to a read into a value, or else an answer.
local function vet(reply)
  if type(reply) ~= 'table' then return reply end
  if find(reply.err, 'WRONGTYPE', 1, true) then return '' end
  if find(reply.err, 'non local key', 1, true) then return nil, ELSEWHERE end
  error(reply)
end

-- Performs any operation on a lock, given the reply to reading it.
local function perform(reply, kind, name, owner, lease, weight, capacity, value)
  local stored, answer = vet(reply)
  if answer then return answer end
  if not now then clock() end
  if kind == RAISE then
    fence, raised = math.max(fence, value), true
  end
  local line, last = '', 0
  if stored then
    line, last = sub(stored, 1, -25), tonumber(match(sub(stored, -24), '^tierlock (%d+)$'))
  end
  if not last or stored and not parse(line, 1) then
    return kind == TRY and BUSY or kind == ACQUIRE and QUEUED - POLL or kind == RAISE and OK or GONE
  end

  local before, c, after = cut(line, owner)
  if kind == RAISE then
    if c then store(name, math.max(last, value), admit(line)) end
    return OK
  elseif kind == RELEASE or kind == BURY then
    if not c then return GONE end
    store(name, last, admit(before .. after))
    return OK
  elseif kind == REVOKE then
    if not (c and c.holds) then return GONE end
    c.status = 'r'
    wake(c.client, owner)
    store(name, last, admit(before .. show(c) .. after))
    return OK
  elseif kind == YIELD then
    -- The fence names the grant, so that a late request gives up no later one.
    if not (c and c.status == 'h' and last == weight * 2 ^ 25 + capacity) then return GONE end
    c.status, c.since, c.expires = 'w', value, now + math.min(lease, PLACE)
    before, after = rank(before .. after, value, owner)
    store(name, last, admit(before .. show(c) .. after, owner))
    return OK
  elseif kind == RENEW then
    -- With a ticket the owner holds a majority, and takes its turn on this server too.
    if not (c and (c.status == 'h' or c.status == 'c' and value > 0)) then return GONE end
    local renewed, ends, _, taken = admit(line, owner, now + lease + 1)
    store(name, last, renewed, ends)
    return taken and OK or GONE
  end

  if not c then
    if capacity > 0 and disagrees(before, capacity) then return CAPACITY end
    if value > 0 then before, after = rank(before, value, owner) end
    c = { owner = owner, since = value > 0 and value or micros, weight = weight, capacity = capacity, client = client }
  elseif c.status == 'r' then
    return kind == TRY and BUSY or QUEUED - (c.expires - now)
  end
  if not c.holds then
    c.status, c.expires = 'w', now + math.min(lease, PLACE)
  end
  local paused = pause > 0 and not c.holds
  local joined, ends, soonest, taken = admit(before .. show(c) .. after, owner, not paused and now + lease + 1)
  if taken then
    if not advanced then advance() end
    fence = math.max(fence, last + 1)
    store(name, fence, joined, ends)
    return fence
  elseif kind == TRY then
    return paused and not stored and PAUSED or BUSY
  end
  store(name, last, joined, ends)
  return QUEUED - (paused and pause or soonest - now)
end

local function mark(name, owner, value)
  local stored, answer = vet(try('GET', name))
  if answer then return answer end
  local highest, by = match(stored or '', '^(%d+) (%S+)$')
  highest = tonumber(highest) or 0
  if value <= highest and by ~= owner then return BUSY end
  -- A replay writes too, or WAIT would have nothing to wait for.
  call('SET', name, format('%d %s', math.max(value, highest), owner))
  return OK
end

-- The loop itself deals with a lock that nobody else wants: one command takes it, and two
-- free it.
local answers, n = {}, 0
local term, tail, expiry -- what follows the owner in such a lock, for one length of lease
while pos <= #request do
  local kind, name, owner, lease, answer
  local weight, capacity, value = 0, 0, 0
  kind, name, owner, lease, pos = unpack('<BHc0Hc0I4', request, pos)
  if kind > LONG then
    kind, weight, capacity, value, pos = kind - LONG, unpack('<I4I4d', request, pos)
  end

  if kind <= ACQUIRE and graves and call('HEXISTS', state, 'g:' .. owner) == 1 then
    answer = BURIED
  elseif kind <= ACQUIRE and capacity == 0 and pause <= 0 then
    if lease ~= term then
      advance()
      term, expiry = lease, format('%d', now + lease + 1)
      tail = format(CLAIM .. TRAILER, '', 'h', now + lease + 1, micros, 0, 0, client, fence)
    end
    local reply = try('SET', name, owner .. tail, 'NX', 'GET', 'PXAT', expiry)
    if reply then
      local granted = fence
      answer = perform(reply, kind, name, owner, lease, weight, capacity, value)
      if fence ~= granted then term = nil end
    else
      answer = fence
    end
  elseif kind == MARK then
    answer = mark(name, owner, value)
  else
    if kind == BURY and epoch ~= 0 then
      local ends = format('%d', now + GRAVE)
      call('HSET', state, 'g:' .. owner, ends, 'graves', ends)
      graves = true
    end
    local reply = try('GET', name)
    if kind == RELEASE and reply and #reply == #owner + SOLE and sub(reply, 1, #owner + 1) == owner .. ' ' then
      call('DEL', name)
      answer = OK
    else
      answer, term = perform(reply, kind, name, owner, lease, weight, capacity, value), nil
    end
  end
  n = n + 1
  answers[n] = answer
end

if (advanced or raised) and epoch ~= 0 then
  call('HSET', state, 'fence', format('%d', fence))
end
if wakes then
  for to, owners in pairs(wakes) do
    try('PUBLISH', channel .. to, table.concat(owners, ' ')) -- an ACL may forbid it
  end
end
answers[n + 1], answers[n + 2] = fence, pause
return answers

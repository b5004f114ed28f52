-- Performs a batch of operations, and answers each with one integer. batch.go writes the
-- request and reads the answers, and puts line.lua before this text.
--
-- This part deals with locks that nobody else wants: one command takes such a lock, and
-- two free any number of them.
--
-- Numbers become text by format alone: ".." would round them to 14 digits.

local call, try, read, find, format = redis.call, redis.pcall, struct.unpack, string.find, string.format

local request, state = ARGV[1], KEYS[1]
local epoch, floor, pause, bulk, client, pos = read('<dddBc10', request)

-- What the batch shares with line.lua. Times are in milliseconds unless named otherwise.
local batch = { client = client, fence = floor, pause = pause, now = false, micros = false, tick = false }

-- Reads the clock. The tick is the batch's fence for any number of keys. It follows the
-- clock, as tiered.FenceTick says, and so outlives the data.
local function begin()
  local time = call('TIME')
  local micros = time[1] * 1e6 + time[2]
  batch.micros, batch.now = micros, (micros - micros % 1000) / 1000
  batch.tick = math.max(batch.fence + 1, (micros - micros % 4 - 1735689600e6) / 4)
end

-- Without an epoch the batch does without the server's state; see node.go.
local graves
if epoch ~= 0 then
  local s = call('HMGET', state, 'epoch', 'fence', 'paused', 'graves')
  if tonumber(s[1]) ~= epoch then
    return redis.error_reply('STALE the server has lost data')
  end
  floor = math.max(floor, s[2] + 0)
  batch.fence = floor
  begin()
  pause, graves = s[3] and s[3] - batch.now or 0, s[4] and s[4] - batch.now > 0
  batch.pause = pause
end

local perform -- from line.lua, which costs too much to set up for every batch
local function contend(...)
  if not perform then
    if not batch.now then begin() end
    perform = lines(batch)
  end
  return perform(...)
end

local answers, n = {}, 0
local term, tail, expiry -- for one length of lease, what follows the owner in a new lock
local names, owners, places, m = {}, {}, {}, 0 -- of the releases that are done in bulk

while pos <= #request do
  local kind, name, owner, lease, answer
  local weight, capacity, value = 0, 0, 0
  kind, name, owner, lease, pos = read('<BHc0Hc0I4', request, pos)
  if kind > LONG then
    kind, weight, capacity, value, pos = kind - LONG, read('<I4I4d', request, pos)
  end
  n = n + 1

  if kind == RELEASE and bulk == 1 then
    m = m + 1
    names[m], owners[m], places[m], answer = name, owner, n, OK
  elseif kind <= ACQUIRE and graves and call('HEXISTS', state, 'g:' .. owner) == 1 then
    answer = BURIED
  elseif kind <= ACQUIRE and capacity == 0 and pause <= 0 then
    if lease ~= term then
      if not batch.now then begin() end
      term, expiry = lease, format('%d', batch.now + lease + 1)
      tail = format(' h %s %d %s\ntierlock %015d', expiry, batch.micros, client, batch.tick)
      batch.fence = math.max(batch.fence, batch.tick)
    end
    local reply = try('SET', name, owner .. tail, 'NX', 'GET', 'PXAT', expiry)
    answer = reply and contend(reply, kind, name, owner, lease, 0, 0, value) or batch.tick
  else
    if kind == BURY and epoch ~= 0 then
      local ends = format('%d', batch.now + GRAVE)
      call('HSET', state, 'g:' .. owner, ends, 'graves', ends)
      graves = true
    end
    local reply = try('GET', name)
    if kind == RELEASE and reply and #reply == #owner + SOLE and find(reply, owner, 1, true) == 1 then
      call('DEL', name)
      answer = OK
    else
      answer = contend(reply, kind, name, owner, lease, weight, capacity, value)
    end
  end
  answers[n] = answer
end

if m > 0 then
  local replies, sole = call('MGET', unpack(names)), 0
  for i = 1, m do
    local reply, owner = replies[i], owners[i]
    if reply and #reply == #owner + SOLE and find(reply, owner, 1, true) == 1 then
      sole = sole + 1
      names[sole] = names[i]
    else
      answers[places[i]] = contend(reply, RELEASE, names[i], owner)
    end
  end
  if sole > 0 then call('DEL', unpack(names, 1, sole)) end
end

if batch.fence > floor and epoch ~= 0 then
  call('HSET', state, 'fence', format('%d', batch.fence))
end
if batch.wakes then
  for to, woken in pairs(batch.wakes) do
    try('PUBLISH', ARGV[2] .. to, table.concat(woken, ' ')) -- an ACL may forbid it
  end
end
answers[n + 1], answers[n + 2] = batch.fence, pause
return answers

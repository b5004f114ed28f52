#!lua flags=allow-oom,allow-cross-slot-keys
-- The rules of a lock, for batch.lua, which follows this text.
--
-- A lock is one string: a line of claims in order of arrival, and the latest fence.
--
--   owner status expires since client[ weight capacity]
--   tierlock fence
--
-- The status is w (waits), c (called to take its turn), h (holds) or r (holds, but
-- revoked). Expires is in milliseconds and since in microseconds. All from status to client
-- has a fixed width, so a claim is read and changed without being taken apart.
--
-- A claim is admitted once it fits together with all before it. Those only ever leave, so
-- an admitted claim stays admitted.

local TRY, ACQUIRE, RENEW, RELEASE, RAISE, MARK, BURY, YIELD, REVOKE, LONG = 1, 2, 3, 4, 5, 6, 7, 8, 9, 16
local OK, BUSY, GONE, CAPACITY, BURIED, PAUSED, ELSEWHERE, QUEUED = 0, -1, -2, -3, -4, -5, -6, -10

local GRAVE = 120000 -- how long a request may be on its way
local SOLE = 69 -- the bytes after the owner in a lock with one claim, an exclusive one

-- Returns the function that performs any operation of a batch.
local function lines(batch)
  local PLACE = 5000 -- how long a silent waiter keeps its place, at most
  local POLL = 20 -- the time between looks at a lock of other software, which wakes nobody
  local WAITS, CALLED, HOLDS, REVOKED, NEWLINE = string.byte('wchr\n', 1, 5)
  -- Where the fields start, counted from the space after the owner.
  local STATUS, EXPIRES, SINCE, CLIENT, SHARE = 1, 3, 17, 34, 44

  local byte, find, format, match, sub = string.byte, string.find, string.format, string.match, string.sub
  local max, min, now = math.max, math.min, batch.now

  -- Reads the claim that starts at a position. It returns where the owner ends, the status,
  -- when it expires, where the next claim starts, and the weight and capacity of a share.
  local function parse(line, at)
    local gap = find(line, ' ', at, true)
    local status, expires = byte(line, gap + STATUS), sub(line, gap + EXPIRES, gap + SINCE - 2) + 0
    if byte(line, gap + SHARE) == NEWLINE then return gap, status, expires, gap + SHARE + 1 end
    local _, last, weight, capacity = find(line, '^ (%d+) (%d+)\n', gap + SHARE)
    return gap, status, expires, last + 1, weight + 0, capacity + 0
  end

  local function wake(line, at, gap)
    local wakes, to = batch.wakes or {}, sub(line, gap + CLIENT, gap + SHARE - 1)
    local woken = wakes[to] or {}
    batch.wakes, wakes[to], woken[#woken + 1] = wakes, woken, sub(line, at, gap - 1)
  end

  -- Puts a waiter behind all holders and earlier tickets, so that independent servers order
  -- their waiters alike. It returns the line, and where the claim starts.
  local function rank(line, claim, ticket)
    local at, behind = 1, 1
    while at <= #line do
      local gap, status, _, rest = parse(line, at)
      local since = sub(line, gap + SINCE, gap + CLIENT - 2) + 0
      if status == HOLDS or status == REVOKED or since < ticket or since == ticket and sub(line, at, gap) < claim then
        behind = rest
      end
      at = rest
    end
    return sub(line, 1, behind - 1) .. claim .. sub(line, behind), behind
  end

  -- All live shares in a line have the same capacity, so the first speaks for them.
  local function disagrees(line, wanted)
    local at = 1
    while at <= #line do
      local _, _, expires, rest, _, capacity = parse(line, at)
      if capacity and expires > now then return capacity ~= wanted end
      at = rest
    end
  end

  -- Walks the admitted head of a line, and reads no further however many wait. It drops
  -- expired claims and calls waiters, except for the asker, whose claim starts at the given
  -- position. That one it makes a holder, if there is a lease. It returns the line, when that
  -- ends, when its head may next change, and whether the asker holds.
  local function admit(line, asker, lease)
    local edits, copied = nil, 1
    local at, used, latest, soonest, taken = 1, 0, 0, math.huge, false
    while at <= #line do
      local gap, status, expires, rest, weight, capacity = parse(line, at)
      local from, text, to -- what to replace
      if expires <= now then
        from, text, to = at, '', rest
      elseif used > 0 and used + (weight or 1) > (capacity or 0) then
        latest = max(latest, expires, rest <= #line and now + PLACE or 0)
        break
      else
        used = used + (weight or math.huge)
        if at == asker and lease then
          expires, taken, from = now + lease + 1, true, gap + STATUS
          if status == HOLDS then
            text, to = format('h %d ', expires), gap + SINCE
          else
            text, to = format('h %d %d ', expires, batch.micros), gap + CLIENT
          end
        elseif at ~= asker and status == WAITS then
          from, text, to = gap + STATUS, 'c', gap + STATUS + 1
          wake(line, at, gap)
        end
        if expires > latest then latest = expires end
        if expires < soonest then soonest = expires end
      end
      if from then
        edits = edits or {}
        edits[#edits + 1], copied = sub(line, copied, from - 1) .. text, to
      end
      at = rest
    end
    if edits then line = (edits[2] and table.concat(edits) or edits[1]) .. sub(line, copied) end
    return line, latest, soonest, taken
  end

  local function store(name, fence, line, ends)
    if line == '' then
      redis.call('DEL', name)
    else
      redis.call('SET', name, line .. format('tierlock %015d', fence), 'PXAT', format('%d', ends))
    end
  end

  local function mark(stored, name, owner, value)
    local highest, by = match(stored or '', '^(%d+) (%S+)$')
    highest = tonumber(highest) or 0
    if value <= highest and by ~= owner then return BUSY end
    -- A replay writes too, or WAIT would have nothing to wait for.
    redis.call('SET', name, format('%d %s', max(value, highest), owner))
    return OK
  end

  -- Stored is the reply to reading the key. Value is the ticket of a Redlock's request.
  return function(stored, kind, name, owner, lease, weight, capacity, value)
    if type(stored) == 'table' then
      if find(stored.err, 'non local key', 1, true) then return ELSEWHERE end
      if not find(stored.err, 'WRONGTYPE', 1, true) then error(stored) end
      stored = ''
    end
    if kind == MARK then return mark(stored, name, owner, value) end
    if kind == RAISE then batch.fence = max(batch.fence, value) end

    local line, fence = '', 0
    if stored then
      if sub(stored, -25, -16) ~= '\ntierlock ' then
        return kind == TRY and BUSY or kind == ACQUIRE and QUEUED - POLL or kind == RAISE and OK or GONE
      end
      line, fence = sub(stored, 1, -25), sub(stored, -15) + 0
    end

    -- Find the owner's claim. One that has expired is as good as none.
    local at, gap, status, expires, rest = find('\n' .. line, '\n' .. owner .. ' ', 1, true)
    if at then
      gap, status, expires, rest = parse(line, at)
      if expires <= now then line, at, status = sub(line, 1, at - 1) .. sub(line, rest), nil, nil end
    end

    if kind <= ACQUIRE then
      local place = now + min(lease, PLACE)
      if not at then
        if capacity > 0 and disagrees(line, capacity) then return CAPACITY end
        local claim = owner .. format(' w %d %016d ', place, value > 0 and value or batch.micros) .. batch.client
          .. (capacity > 0 and format(' %d %d\n', weight, capacity) or '\n')
        if value > 0 then
          line, at = rank(line, claim, value)
        else
          line, at = line .. claim, #line + 1
        end
      elseif status == REVOKED then
        return kind == TRY and BUSY or QUEUED - (expires - now)
      elseif status ~= HOLDS then
        line = sub(line, 1, gap) .. format('w %d ', place) .. sub(line, gap + SINCE)
      end
      local paused = batch.pause > 0 and status ~= HOLDS
      local joined, ends, soonest, taken = admit(line, at, not paused and lease)
      if taken then
        fence = max(batch.tick, fence + 1)
        batch.fence = max(batch.fence, fence)
      elseif kind == TRY then
        return paused and not stored and PAUSED or BUSY
      end
      store(name, fence, joined, ends)
      return taken and fence or QUEUED - (paused and batch.pause or soonest - now)
    elseif not at then
      return kind == RAISE and OK or GONE
    elseif kind == RELEASE or kind == BURY then
      store(name, fence, admit(sub(line, 1, at - 1) .. sub(line, rest)))
    elseif kind == RAISE then
      store(name, max(fence, value), admit(line))
    elseif kind == RENEW and (status == HOLDS or status == CALLED and value > 0) then
      -- A Redlock's holder has a majority, and takes its turn on this server too.
      local renewed, ends, _, taken = admit(line, at, lease)
      store(name, fence, renewed, ends)
      return taken and OK or GONE
    elseif kind == REVOKE and (status == HOLDS or status == REVOKED) then
      wake(line, at, gap)
      store(name, fence, admit(sub(line, 1, gap) .. 'r' .. sub(line, gap + STATUS + 1)))
    elseif kind == YIELD and status == HOLDS and fence == weight * 2 ^ 25 + capacity then
      -- The fence names the grant, so that a late request gives up no later one.
      local claim = owner .. format(' w %d %016d ', now + min(lease, PLACE), value) .. sub(line, gap + CLIENT, rest - 1)
      store(name, fence, admit(rank(sub(line, 1, at - 1) .. sub(line, rest), claim, value)))
    else
      return GONE
    end
    return OK
  end
end


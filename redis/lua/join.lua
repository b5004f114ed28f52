#!lua flags=allow-oom,allow-cross-slot-keys
-- Enters a client in the server's roster, and finds out whether the server may have
-- forgotten locks. node.go explains the protocol.
--
-- The state is one hash:
--
--   run       the run_id of the server that began the epoch
--   epoch     when that was, in microseconds
--   fence     the greatest fence given out or raised to
--   paused    until when no lock is granted: the latest of the d: fields
--   graves    until when there are g: fields
--   c:CLIENT  until when the client counts as present, and its longest lease
--   d:CLIENT  until when the client may rely on a grant of an earlier epoch
--   g:OWNER   until when requests of the owner are turned away

local PRESENCE = 30000 -- ms for which a silent client stays in the roster, beyond its lease
local SILENCE = 2 -- seconds without word from a replica, which reports every second
local CANDIDATES = 50000 -- names for the state; enough for a node with a few slots

local before, after, channel, client = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lease, known, clean, floor = tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7] == '1', tonumber(ARGV[8])
local ROSTER = 9 -- from here on, the clients that the caller knew of and their leases

local function digits(n) return string.format('%d', n) end

-- An ACL may forbid INFO and PUBLISH. Locks work without them.
local function info(section)
  local reply = redis.pcall('INFO', section)
  return type(reply) == 'string' and reply or ''
end
local function announce(news) redis.pcall('PUBLISH', channel, news) end

local run = string.match(info('server'), 'run_id:(%x+)') or ''

-- Grants wait for all replicas that are heard from. Silent ones are done without only while
-- the rest make a majority with the master, which may otherwise be the one that is cut off.
local online, heard = 0, 0
for lag in string.gmatch(info('replication'), 'state=online,[^\n]-lag=(%d+)') do
  online, heard = online + 1, heard + (tonumber(lag) < SILENCE and 1 or 0)
end
local replicas = math.max(heard, math.ceil(online / 2))

-- Each node of a cluster keeps its state under the first name that falls in its slots.
local state, fields
for i = 0, CANDIDATES do
  fields = redis.pcall('HGETALL', before .. i .. after)
  if not fields.err then
    state = before .. i .. after
    break
  elseif not string.find(fields.err, 'non local key', 1, true) then
    return fields
  end
end
if not state then return { run, '', '0', '0', digits(replicas), '0' } end

local time = redis.call('TIME')
local micros = time[1] * 1e6 + time[2]
local now = math.floor(micros / 1000)

local s, roster, doubts = {}, {}, {}
for i = 1, #fields, 2 do
  local kind, id = string.match(fields[i], '^(%l):(.*)')
  local ends, term = string.match(fields[i + 1], '^(%d+) ?(%d*)')
  if not kind then
    s[fields[i]] = fields[i + 1]
  elseif tonumber(ends) <= now then
    redis.call('HDEL', state, fields[i])
  elseif kind == 'c' then
    roster[id] = tonumber(term)
  elseif kind == 'd' then
    doubts[id] = tonumber(ends)
  end
end

local epoch = tonumber(s.epoch)
local function doubt(id, term)
  local ends = math.floor(epoch / 1000) + term
  if ends > math.max(now, doubts[id] or 0) then
    doubts[id] = ends
    redis.call('HSET', state, 'd:' .. id, digits(ends))
  end
end

if not epoch or run ~= '' and run ~= s.run then
  epoch = micros
  redis.call('HSET', state, 'epoch', digits(epoch), 'fence', s.fence or '0', 'run', run)
  for id, term in pairs(roster) do
    doubt(id, term)
    redis.call('HDEL', state, 'c:' .. id)
  end
  roster = {}
  announce('!')
end
if known ~= epoch then
  for i = ROSTER, #ARGV, 2 do
    -- Whoever has joined this epoch has spoken for itself.
    if not roster[ARGV[i]] then doubt(ARGV[i], tonumber(ARGV[i + 1])) end
  end
elseif clean and doubts[client] then
  doubts[client] = nil
  redis.call('HDEL', state, 'd:' .. client)
end

if lease < 0 then
  redis.call('HDEL', state, 'c:' .. client)
  announce('-' .. client)
else
  redis.call('HSET', state, 'c:' .. client, digits(now + PRESENCE + lease) .. ' ' .. digits(lease))
  if roster[client] ~= lease then announce('+' .. client .. ' ' .. digits(lease) .. ' ' .. digits(epoch)) end
  roster[client] = lease
end

local fence, paused = math.max(floor, tonumber(s.fence) or 0), 0
for _, ends in pairs(doubts) do paused = math.max(paused, ends) end
redis.call('HSET', state, 'fence', digits(fence))
if paused > 0 then
  redis.call('HSET', state, 'paused', digits(paused))
elseif s.paused then
  redis.call('HDEL', state, 'paused')
  announce('*')
end

local reply = { run, state, digits(epoch), digits(fence), digits(replicas), doubts[client] and '1' or '0' }
for id, term in pairs(roster) do
  reply[#reply + 1] = id
  reply[#reply + 1] = digits(term)
end
return reply

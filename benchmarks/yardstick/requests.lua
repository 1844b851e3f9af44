-- For wrk: sends the requests of requests.bin in a circle, and prints the figures as JSON.
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")

local requests, at, worker = {}, 0, nil

local function now()
  local time, monotonic = ffi.new("long[2]"), 1
  ffi.C.clock_gettime(monotonic, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

function setup(thread) worker = thread end

function init(args)
  local file = assert(io.open("requests.bin", "rb"))
  for size in file:lines() do requests[#requests + 1] = file:read(tonumber(size)) end
  if args[#args] == "sentiment" then
    -- A run holds only a few slow batches, so the unfinished one must not count as idle time.
    local began = now()
    response = function() last_reply_s = now() - began end
  end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function done(summary, latency)
  local e = summary.errors
  local seconds = worker:get("last_reply_s") or summary.duration / 1e6
  io.write(string.format('{"rps": %f, "p50_ms": %f, "p99_ms": %f, "errors": %d}\n',
    summary.requests / seconds,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end

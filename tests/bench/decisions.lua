-- For wrk: sends each line of a file in turn, under a new request id and instance id every time.
local bodies, headers, sent, threads = {}, {}, 0, {}
placed, refused, shed, failed = 0, 0, 0, 0

function setup(thread) table.insert(threads, thread) end

function init(args)
  for line in io.lines(args[1]) do table.insert(bodies, line) end
  headers["X-Auth-Token"] = io.open(args[2]):read("*l")
  run = args[3]
end

function request()
  sent = sent + 1
  local id = string.format("%s-0000-4000-8000-%012d", run, sent)
  local ids = string.format('{"request":"req-%s","instance":"%s",', id, id)
  local rest = bodies[sent % #bodies + 1]
  -- Lua copies a string at each concatenation, so the long part is joined once.
  return string.format("POST /v1/decisions HTTP/1.1\r\nHost: berth\r\nX-Auth-Token: %s\r\nContent-Length: %d\r\n\r\n%s",
    headers["X-Auth-Token"], #ids + #rest, ids) .. rest
end

function response(status, _, body)
  if status == 503 then shed = shed + 1
  elseif status ~= 200 then failed = failed + 1
  elseif body:find('"hosts":[{', 1, true) then placed = placed + 1
  else refused = refused + 1 end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  print(string.format('{"placed":%d,"refused":%d,"shed":%d,"failed":%d,"seconds":%f,"p50":%f,"p99":%f,"max":%f}',
    thread:get("placed"), thread:get("refused"), thread:get("shed"),
    thread:get("failed") + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3))
end

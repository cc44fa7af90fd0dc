-- Laneyard's submit plugin, from `laneyard slurm config job_submit.lua`. It gives a job the licences
-- that stand for what its --gres takes from the pool, so that Slurm queues it while they are out.
--
-- If you have a plugin already, save this beside it, load it first with dofile(), and call
-- laneyard.submit and laneyard.modify from your own two functions.

-- By partition. Memory is in GiB, and is lent in multiples of `grain`.
local POOLS = {}

local OURS = { fgpu = true, fnic = true, ffpga = true, fscratch = true, fmem = true, fdax = true }
local GIB_IN = { m = 1 / 1024, g = 1, t = 1024, p = 1024 * 1024 }

local function refuse(why, ...)
  error({ why = string.format(why, ...) })
end

local function split(text, separators)
  local parts = {}
  for part in (text or ""):gmatch("[^" .. separators .. "]+") do
    parts[#parts + 1] = part
  end
  return parts
end

local function mentions_ours(text)
  for _, word in ipairs(split(text, ",;|:=/.")) do
    if OURS[word:lower()] then return true end
  end
  return false
end

local function pool_of(job, partitions)
  local name = job.partition
  for _, partition in pairs(partitions) do
    if not name and partition.flag_default == 1 then name = partition.name end
  end
  local pool = POOLS["*"] or POOLS[name or ""]
  if pool then return pool end
  local names = {}
  for known in pairs(POOLS) do names[#names + 1] = known end
  table.sort(names)
  refuse("pooled devices need exactly one of the partitions %s", table.concat(names, ", "))
end

local function find(pool, gres, model)
  local offers, names = {}, {}
  for _, offer in ipairs(pool) do
    if offer.gres == gres then
      if offer.model == model then return offer end
      offers[#offers + 1], names[#names + 1] = offer, offer.model
    end
  end
  if #offers == 0 then refuse("the pool has no %s", gres) end
  if #offers == 1 and not model then return offers[1] end
  if names[1] == "" then refuse("%s takes only an amount", gres) end
  refuse("write --gres=%s:MODEL:COUNT, where MODEL is one of %s", gres, table.concat(names, ", "))
end

-- Takes a request such as {"fgpu", "h100", "2"}, and returns the offer that meets it, how many of
-- its licences each node needs, and the request as Slurm wants it spelt.
local function read(pool, words)
  local gres, last = words[1], words[#words]
  if gres == "fmem" or gres == "fdax" then
    local number, unit = last:match("^(%d+)([mgtp])i?b?$")
    if #words ~= 2 or not number then refuse("give %s a whole size, such as %s:512G", gres, gres) end
    local gib = math.ceil(number * GIB_IN[unit] / pool.grain) * pool.grain
    return find(pool, gres), gib, string.format("%s:%.0fG", gres, gib)
  end
  local count = #words > 1 and last:match("^%d+$") and tonumber(table.remove(words)) or 1
  if #words > 2 then refuse("the count of %s must be a whole number", gres) end
  local offer = find(pool, gres, words[2])
  local model = offer.model == "" and "" or ":" .. offer.model
  return offer, count, string.format("%s%s:%.0f", gres, model, count)
end

local function license(job, partitions)
  if mentions_ours(job.licenses) or mentions_ours(job.tres_per_task) or mentions_ours(job.tres_per_job) then
    refuse("ask for pooled devices with --gres alone")
  end
  if not mentions_ours(job.tres_per_node) then return end

  -- The licences are for all the nodes together, so their number must be known now.
  local nodes = job.min_nodes
  if nodes == slurm.NO_VAL or nodes == 0 then
    local is_implied = job.num_tasks ~= slurm.NO_VAL and job.ntasks_per_node ~= slurm.NO_VAL16
    nodes = is_implied and math.ceil(job.num_tasks / math.max(job.ntasks_per_node, 1)) or 1
  end
  if job.max_nodes ~= slurm.NO_VAL and job.max_nodes > nodes then
    refuse("pooled devices need one number of nodes, and not a range")
  end

  local pool, entries, taken, offers = pool_of(job, partitions), split(job.tres_per_node, ","), {}, {}
  local function take(offer, count)
    if count == 0 then return end
    if not taken[offer] then offers[#offers + 1] = offer end
    taken[offer] = (taken[offer] or 0) + count * nodes
  end
  for at, entry in ipairs(entries) do
    local prefix = entry:match("^gres[:/]") or ""
    local words = split(entry:sub(#prefix + 1):lower(), ":=")
    if OURS[words[1]] then
      local offer, count, spelt = read(pool, words)
      -- srun asks again for its step, in the user's own spelling.
      if not job.script and offer.model ~= "" and entry ~= entry:lower() then refuse("write it as %s", spelt) end
      entries[at] = prefix .. spelt
      take(offer, count)
      if offer.gres == "fdax" then take(find(pool, "fmem"), count) end
    end
  end

  local licences = split(job.licenses, ",")
  for _, offer in ipairs(offers) do
    if taken[offer] > offer.total then
      local what = offer.model == "" and offer.gres or offer.gres .. ":" .. offer.model
      local unit = (offer.gres == "fmem" or offer.gres == "fdax") and "G" or ""
      refuse("the job needs %.0f%s of %s in all, but the pool has %d%s", taken[offer], unit, what, offer.total, unit)
    end
    licences[#licences + 1] = string.format("%s:%.0f", offer.licence, taken[offer])
  end
  if #offers == 0 then return end
  job.min_nodes, job.max_nodes = nodes, nodes
  job.tres_per_node, job.licenses = table.concat(entries, ","), table.concat(licences, ",")
end

local function guard(change, job)
  local moves = change.partition and not POOLS["*"]
  local is_resized = change.min_nodes ~= slurm.NO_VAL or change.max_nodes ~= slurm.NO_VAL
  local would_differ = change.licenses or change.tres_per_node or moves or is_resized
  if mentions_ours(job.licenses) and would_differ
    or mentions_ours(change.licenses) or mentions_ours(change.tres_per_node) then
    refuse("this would change what the job takes from the pool; submit it again instead")
  end
end

local function verdict(is_fine, failure)
  if is_fine then return slurm.SUCCESS end
  if type(failure) ~= "table" then error(failure) end
  slurm.log_user("%s", failure.why)
  return slurm.ESLURM_INVALID_GRES or slurm.ERROR
end

laneyard = {}

function laneyard.submit(job, partitions)
  return verdict(pcall(license, job, partitions))
end

function laneyard.modify(change, job)
  return verdict(pcall(guard, change, job))
end

slurm_job_submit = laneyard.submit
slurm_job_modify = laneyard.modify

// Sends a request to the node that it names. nginx itself spreads those that name none.

import crypto from "crypto";
import requests from "./requests.js";

const POOL = "hutch";
// nginx allows a request ten internal redirects, and each attempt takes two.
const MAX_ATTEMPTS = 4;

function words(text) {
  return (text || "").split(/\s+/).filter(Boolean);
}

// The node that has or had that name, or undefined.
function nodeCalled(r, name) {
  const former = words(r.variables.hutch_former_names).find((pair) => pair.startsWith(`${name}=`));
  const present = former ? former.split("=")[1] : name;
  return words(r.variables.hutch_nodes).find((node) => node === present);
}

function upstreamOf(node) {
  return `${POOL}-${node}`;
}

// By rendezvous hashing, so that a new node comes first for only its share of the keys.
function nodesInOrderFor(r, key) {
  return words(r.variables.hutch_nodes)
    .map((node) => `${crypto.createHash("sha256").update(`${node} ${key}`).digest("hex")} ${node}`)
    .sort()
    .map((scored) => scored.split(" ")[1]);
}

function refuse(r, status, code, message) {
  r.headersOut["Content-Type"] = "application/json";
  if (status === 503) r.headersOut["Retry-After"] = "1";
  r.return(status, JSON.stringify(requests.errorBody(r, status, code, message)));
}

function refuseUnknown(r) {
  const message = "no node of this cluster has the name that the request or its id begins with";
  refuse(r, 404, "node_not_found", message);
}

function refuseUnnamed(r) {
  const message =
    requests.pathOf(r) === "/files"
      ? "a signed URL does not name its sandbox; add &sandbox_id=ID to it"
      : "each node answers this for itself; put /nodes/NAME before the path, or send the header " +
        `Hutch-Node: NAME, with one of: ${words(r.variables.hutch_nodes).join(", ")}`;
  refuse(r, 400, "node_required", message);
}

function attempt(r, upstreams) {
  const untried = upstreams.slice(1, MAX_ATTEMPTS);
  r.variables.hutch_upstream = upstreams[0];
  r.variables.hutch_untried = untried.join(" ");
  r.internalRedirect(untried.length > 0 ? "@attempt" : "@last_attempt");
}

// A client's own name has one node, and must not lead to another while that is down.
function attemptFor(r, wish, nodes) {
  if (wish.key) attempt(r, [upstreamOf(nodes[0])]);
  else attempt(r, (wish.snapshot ? [] : [POOL]).concat(nodes.map(upstreamOf)));
}

async function findSnapshot(r, wish, nodes) {
  const lists = await Promise.all(
    nodes.map((node) => r.subrequest("/.hutch/snapshots", { args: `node=${node}` })),
  );
  const isWanted = (snapshot) => snapshot.name === wish.snapshot;
  const holders = nodes.filter(
    (_, i) => lists[i].status === 200 && JSON.parse(lists[i].responseText).snapshots.some(isWanted),
  );
  const silent = nodes.filter((_, i) => lists[i].status >= 500);
  const limited = lists.find((list) => list.status === 429);
  if (holders.length > 1 && r.method === "DELETE") {
    refuseUnnamed(r);
  } else if (holders.length > 0) {
    attemptFor(r, wish, holders);
  } else if (limited) {
    // That node may be the one that has it, and any other would say that there is none.
    r.headersOut["Retry-After"] = limited.headersOut["Retry-After"] || "1";
    refuse(r, 429, "quota_exceeded", JSON.parse(limited.responseText).error.message);
  } else if (silent.length > 0 && !wish.mayBeEnvironment) {
    const message = `that snapshot can only be on a node that is down: ${silent.join(", ")}`;
    refuse(r, 503, "node_unavailable", message);
  } else {
    attemptFor(r, { key: wish.key }, nodes);
  }
}

// The handler of a request whose body has been read.
function choose(r) {
  const wish = requests.wishOf(r);
  if (wish.needsName) return refuseUnnamed(r);
  if (wish.name) {
    const node = nodeCalled(r, wish.name);
    return node ? attempt(r, [upstreamOf(node)]) : refuseUnknown(r);
  }
  const nodes = nodesInOrderFor(r, wish.key || r.variables.request_id);
  return wish.snapshot ? findSnapshot(r, wish, nodes) : attemptFor(r, wish, nodes);
}

// nginx lists a value for each server that it has tried.
function latest(values) {
  return (values || "").split(/[,:] /).pop().trim();
}

// The handler of an attempt that gave no reply, or one of 502 to 504.
function failed(r) {
  const name = requests.nameInHost(r) || requests.nameInHead(r);
  if (name && !nodeCalled(r, name)) return refuseUnknown(r);
  const upstream = name ? upstreamOf(nodeCalled(r, name)) : r.variables.hutch_upstream || POOL;
  const who = upstream === POOL ? "a node" : `the node ${upstream.slice(POOL.length + 1)}`;
  const status = Number(latest(r.variables.upstream_status));
  const hasReplied = latest(r.variables.upstream_header_time) !== "-";
  // Catching its own 502 and 504 makes nginx catch a node's too. verl retries by that status.
  if (hasReplied && status !== 503) {
    return refuse(r, status, "node_failed", `${who} could not finish the request in time`);
  }
  if (!hasReplied && latest(r.variables.upstream_bytes_sent) !== "0") {
    const message = `${who} was lost before it replied, so the request may or may not have taken effect`;
    return refuse(r, 502, "node_lost", message);
  }
  const untried = words(r.variables.hutch_untried);
  if (untried.length > 0) return attempt(r, untried);
  const message = `${who} cannot be reached, so nothing was done; try again once it is back`;
  return refuse(r, 503, "node_unavailable", message);
}

// The upstream of a request whose body need not be read, or "".
function streamsTo(r) {
  const name = requests.nameInHead(r);
  if (!name) return requests.pathOf(r) === "/v1/uploads" ? POOL : "";
  const node = nodeCalled(r, name);
  return node ? upstreamOf(node) : "";
}

function hostNode(r) {
  return nodeCalled(r, requests.nameInHost(r)) || "";
}

export default { choose, failed, streamsTo, hostNode };

import { wire } from "../api.js";
import { bytes, compact, count, plural, sum } from "../format.js";
import { href, type Visit } from "../page.js";
import { Rate } from "../series.js";
import { chart } from "../ui/chart.js";
import { type Child, h, patch } from "../ui/dom.js";
import { badge, bar, card, dim, heading, icon, link, mono, stat, stats, type Tone } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { replicaColumns } from "./topic.js";

type Cluster = wire.DescribeClusterResponse;

/** The most partitions that DescribeCluster lists. */
const MAX_TROUBLED = 1000;

const newRates = () => ({ recordsIn: new Rate(), recordsOut: new Rate(), bytesIn: new Rate(), bytesOut: new Rate() });

/** The rates outlive a visit, so that the charts are not empty when the user returns to the page. */
let rates = newRates();

export function forgetTraffic(): void {
  rates = newRates();
}

const STATES: Partial<Record<wire.BrokerState, [string, Tone]>> = {
  [wire.BrokerState.AWAITED]: ["Awaited", "warn"],
  [wire.BrokerState.CATCHING_UP]: ["Catching up", "warn"],
  [wire.BrokerState.READY]: ["Ready", "good"],
  [wire.BrokerState.DRAINING]: ["Draining", "warn"],
  [wire.BrokerState.DOWN]: ["Down", "bad"],
};

export function overviewPage(visit: Visit): Child {
  const healthBadge = h("div", { class: "unless-stale" });
  const body = h("div", { class: "stack" });
  const errors = visit.poll(async (call) => {
    const cluster = await visit.admin.describeCluster({}, call);
    observe(cluster.brokers);
    patch(healthBadge, health(cluster));
    patch(body, h("div", {}, cluster.stale && unconfirmed(cluster)), totals(cluster), charts(), brokers(cluster), cluster.troubled.length > 0 && troubled(cluster));
  }, healthBadge, body);
  return [heading([], "Overview", healthBadge), errors, body];
}

function observe(brokers: wire.BrokerStatus[]): void {
  for (const name of Object.keys(rates) as (keyof typeof rates)[]) {
    rates[name].observe(new Map(brokers.flatMap(({ nodeId, traffic }) => (traffic ? [[nodeId, traffic[name]]] : []))));
  }
}

const isReady = (broker: wire.BrokerStatus) => broker.state === wire.BrokerState.READY;
/** Whether the broker has reported its sizes. */
const isUp = ({ state }: wire.BrokerStatus) => state !== wire.BrokerState.DOWN && state !== wire.BrokerState.AWAITED;

function health(cluster: Cluster): Child {
  if (cluster.controller === 0n) return badge("No controller", "bad");
  if (cluster.stale) return badge("Unconfirmed", "warn");
  if (cluster.offline > 0) return badge(`${plural(cluster.offline, "partition")} offline`, "bad");
  if (cluster.brokers.some((broker) => broker.diskFull)) return badge("A disk is full", "bad");
  if (cluster.underReplicated > 0 || !cluster.brokers.every(isReady)) return badge("Degraded", "warn");
  return badge("Healthy", "good");
}

function unconfirmed({ nodeId }: Cluster): Child {
  const message = `Broker ${nodeId} cannot confirm this with the controller. Brokers and partitions that were added or removed lately may be wrong here.`;
  return h("div", { class: "notice warn" }, icon("warning"), message);
}

function totals({ brokers, controller, partitions, offline, underReplicated, moving, bytesToCopy }: Cluster): Child {
  const ready = brokers.filter(isReady).length;
  const unknown = brokers.filter((broker) => !isUp(broker)).length;
  const stored = bytes(sum(brokers, (broker) => broker.bytes));
  const free = `${bytes(sum(brokers, (broker) => broker.freeBytes))} free`;
  const copying = moving > 0 ? `${count(moving)} moving, ${bytes(bytesToCopy)} to copy` : "online, but short of a replica";
  return stats(
    stat("Brokers ready", `${ready} of ${brokers.length}`, controller ? `broker ${controller} is the controller` : "no controller", ready < brokers.length ? "warn" : "plain"),
    stat("Partitions", count(partitions), offline > 0 ? `${count(offline)} with no leader` : "none offline", offline > 0 ? "bad" : "plain"),
    stat("Out of sync", count(underReplicated), copying, underReplicated > 0 ? "warn" : "plain"),
    unknown > 0 ? stat("On disk", `${stored} + ?`, `${free}; unknown for ${plural(unknown, "broker")}`) : stat("On disk", stored, free),
  );
}

function charts(): Child {
  return h(
    "div",
    { class: "pair" },
    chart("Records per second", { format: compact, base: 1000 }, { name: "In", series: rates.recordsIn }, { name: "Out", series: rates.recordsOut }),
    chart("Bytes per second", { format: bytes, base: 1024 }, { name: "In", series: rates.bytesIn }, { name: "Out", series: rates.bytesOut }),
  );
}

function brokers(cluster: Cluster): Child {
  const roles = ({ nodeId }: wire.BrokerStatus) => [
    nodeId === cluster.controller && badge("Controller"),
    nodeId === cluster.coordinator && badge("Coordinator"),
  ];
  const size = (broker: wire.BrokerStatus, n: bigint) => (isUp(broker) ? bytes(n) : dim("unknown"));
  const used = (broker: wire.BrokerStatus) => Number(broker.bytes) / Number(broker.bytes + broker.freeBytes);
  return card(
    "Brokers",
    table(cluster.brokers, [
      ["Broker", (b) => h("strong", {}, String(b.nodeId))],
      ["State", (b) => [badge(...(STATES[b.state] ?? ["Unknown", "plain"])), b.leaving && badge("Leaving", "warn"), b.diskFull && badge("Disk full", "bad")]],
      ["Address", (b) => (b.address ? mono(b.address) : dim("not advertised")), "detail"],
      ["Roles", roles, "minor"],
      ["Version", (b) => dim(b.version), "fill minor"],
      ["Leaders", (b) => count(b.leaders), "num"],
      ["Replicas", (b) => count(b.replicas), "num minor"],
      ["Stored", (b) => [size(b, b.bytes), bar(used(b), b.diskFull ? "bad" : "plain")], "num barred"],
      ["Free", (b) => size(b, b.freeBytes), "num"],
    ]),
  );
}

function troubled(cluster: Cluster): Child {
  const rows = cluster.troubled.flatMap(({ topic, status }) => (status ? [{ ...status, topic }] : []));
  const cut = rows.length >= MAX_TROUBLED;
  return card(
    "Partitions that need attention",
    table(rows, [["Topic", (p) => link(href("topics", p.topic, "partitions"), p.topic)], ...replicaColumns]),
    cut && h("p", { class: "foot" }, `The broker lists no more than ${count(MAX_TROUBLED)}. The totals above count them all.`),
  );
}

import type { Grant } from "./api.js";

export type Action = "produce" | "consume" | "admin";

/** An action on a topic, a group, a producer or the cluster. Any grant satisfies the action "any", and a grant on any name satisfies the name "". */
export type Need = { action: Action | "any" } & ({ topic: string } | { group: string } | { producer: string } | { cluster: true });

const GENERATED_PRODUCER = /^@[0-9a-f]{24}\.[a-z2-7]{16}$/;

/** The user's identity and grants. They only decide which controls are offered, since the broker checks every call itself. */
export class Access {
  constructor(
    /** Empty for a user who has not signed in. */
    readonly principal: string,
    private readonly grants: Grant[],
  ) {}

  allows(need: Need): boolean {
    return this.grants.some((grant) => grant.actions.some((action) => (need.action === "any" || action === need.action) && covers(grant, action, need)));
  }

  /** Says why the user may not do something, if they may not. */
  refusal(need: Need): string | undefined {
    if (this.allows(need)) return undefined;
    const what = `This needs ${need.action === "any" ? "a" : `the ${need.action}`} grant on ${subjectOf(need)}`;
    return this.principal ? `${what}, which ${this.principal} does not have.` : `${what}. Sign in with a token that has it.`;
  }

  equals(other: Access | undefined): boolean {
    return JSON.stringify(this) === JSON.stringify(other);
  }
}

/** Whether one of a grant's actions applies to the subject of a need. */
function covers(grant: Grant, action: string, need: Need): boolean {
  if ("cluster" in need) return grant.cluster;
  if ("topic" in need) return matches(grant.topics, need.topic);
  if ("group" in need) return matches(grant.groups, need.group);
  if (action === "admin" || action === "monitor") return grant.cluster || matches(grant.producers, need.producer);
  // No other action applies to a name that the broker generated. The broker also lets a principal use those that were made for
  // it, but the console cannot tell whose a name is.
  return !GENERATED_PRODUCER.test(need.producer) && matches(grant.producers, need.producer);
}

function matches(patterns: string[], name: string): boolean {
  return patterns.some((pattern) => name === "" || name === pattern || (pattern.endsWith("*") && name.startsWith(pattern.slice(0, -1))));
}

function subjectOf(need: Need): string {
  if ("cluster" in need) return "the cluster";
  const [kind, name] = "topic" in need ? ["topic", need.topic] : "group" in need ? ["group", need.group] : ["producer", need.producer];
  return name ? `${kind} ${name}` : `a ${kind}`;
}

import type { Grant } from "./api.js";

export type Action = "produce" | "consume" | "admin";

/** An action on a topic, a group or the cluster. Any grant satisfies the action "any", and a grant on any name satisfies the name "". */
export type Need = { action: Action | "any" } & ({ topic: string } | { group: string } | { cluster: true });

/** The user's identity and grants. They only decide which controls are offered, since the broker checks every call itself. */
export class Access {
  constructor(
    /** Empty for a user who has not signed in. */
    readonly principal: string,
    private readonly grants: Grant[],
  ) {}

  allows(need: Need): boolean {
    return this.grants.some((grant) => (need.action === "any" || grant.actions.includes(need.action)) && covers(grant, need));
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

function covers(grant: Grant, need: Need): boolean {
  if ("cluster" in need) return grant.cluster;
  const [patterns, name] = "topic" in need ? [grant.topics, need.topic] : [grant.groups, need.group];
  return patterns.some((pattern) => name === "" || name === pattern || (pattern.endsWith("*") && name.startsWith(pattern.slice(0, -1))));
}

function subjectOf(need: Need): string {
  if ("cluster" in need) return "the cluster";
  const [kind, name] = "topic" in need ? ["topic", need.topic] : ["group", need.group];
  return name ? `${kind} ${name}` : `a ${kind}`;
}

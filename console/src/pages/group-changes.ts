// The calls that the dialogs for a group's settings and bindings share.
import type { wire } from "../api.js";
import type { Visit } from "../page.js";
import { h } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { lastingNotice } from "../ui/toast.js";
import type { GroupState } from "./group-state.js";

export type OnChanged = (group: wire.Group) => void;
export type GroupUpdate = Parameters<Visit["admin"]["updateGroup"]>[0];

/** Reads a group again, so that a change is judged against how it is now and not when its dialog opened. */
export async function describeAgain(visit: Visit, name: string, signal: AbortSignal): Promise<GroupState> {
  const { summary, ...rest } = await visit.admin.describeGroup({ name }, { signal });
  if (!summary) throw new Error(`the broker did not describe group ${name}`);
  return { ...rest, summary };
}

export async function updateGroup(visit: Visit, request: GroupUpdate, signal: AbortSignal, onChanged: OnChanged): Promise<void> {
  const { group, warnings } = await visit.admin.updateGroup(request, { signal });
  showWarnings(warnings);
  if (group) onChanged(group);
}

/** Shows the broker's warnings until the user dismisses them. */
export function showWarnings(warnings: string[]): void {
  if (warnings.length > 0) lastingNotice(warnings.map((warning) => `Warning: ${warning}.`).join(" "));
}

const TOPIC_LIST = "topic-names";

/** An input for a topic's name. It suggests the names in the dialog's {@link topicSuggestions}. */
export const topicInput = () => input({ required: true, maxlength: 249, list: TOPIC_LIST });

/** Lists the first page of topics. If that fails there are no suggestions, and a name can still be typed. */
export function topicSuggestions(visit: Visit): HTMLElement {
  const list = h("datalist", { id: TOPIC_LIST });
  if (!visit.access.allows({ action: "any", topic: "" })) return list;
  const suggest = ({ topics }: wire.ListTopicsResponse) => {
    // No group may be bound to a retry topic.
    const names = topics.map(({ name }) => name).filter((name) => !name.startsWith("_retry."));
    list.append(...names.map((value) => h("option", { value })));
  };
  visit.admin.listTopics({}, visit.call).then(suggest, () => undefined);
  return list;
}

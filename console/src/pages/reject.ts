import type { Visit } from "../page.js";
import type { RecordLocation } from "../records/stored.js";
import { confirm } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, input } from "../ui/forms.js";
import { guardedButton } from "../ui/guarded.js";
import { mono } from "../ui/parts.js";

/** A button that dead-letters one record of a group, after asking. A redriven one is in its group's retry topic. */
export function rejectButton(visit: Visit, group: string, record: RecordLocation): HTMLButtonElement {
  return guardedButton(visit, { action: "admin", group }, "Reject…", () => askToReject(visit, group, record), "small");
}

function askToReject(visit: Visit, group: string, { topic, topicId, partition, offset }: RecordLocation): void {
  const address = `${topic} ${partition}:${offset}`;
  const reason = input({ maxlength: 256, placeholder: "rejected by an operator" });
  // Only the dialog's button confirms, so Enter in the field goes to it and does not submit the form.
  reason.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    reason.form?.querySelector<HTMLElement>(".danger")?.focus();
  };
  void confirm(visit, {
    title: "Reject this record?",
    body: [
      h("p", { class: "wraps" }, mono(address), " becomes a dead letter of ", mono(group), ", and the group goes on with the records behind it. You can redrive it later."),
      field("Reason", reason, "It is kept as the dead letter's error."),
    ],
    label: "Reject the record",
    cancelled: `The rejection of ${address} was cancelled while it was under way, so it may still become a dead letter.`,
    async act(signal) {
      const { member } = await visit.admin.rejectRecord({ group, topic, topicId, partition, offset, reason: reason.value.trim() }, { signal });
      const done = `${address} is now a dead letter.`;
      return member ? `${done} Member ${member} may have been working on it, and may still finish it.` : done;
    },
  });
}
